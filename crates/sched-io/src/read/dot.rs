//! Graphviz DOT. A node's `Weight` or `size` is its work, and an edge's is its size.

use rustc_hash::FxHashMap;

use super::dot_tokens::{Token, Tokens};
use super::draft::{Draft, Edge, End, MOST_EDGES, MOST_TASKS, Place, Task, Transfer, check_limit};
use super::json_values::Numbers;
use super::{Result, amount, fail_at};

const DEEPEST_SUBGRAPH: usize = 64;

/// The weights that `node [...]` and `edge [...]` have set for what follows in their subgraph.
#[derive(Clone, Copy, Default)]
struct Defaults {
    node: Option<f64>,
    edge: Option<f64>,
    depth: usize,
}

struct Node {
    id: String,
    line: usize,
    default: Option<f64>,
    weight: Option<f64>,
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    nodes: Vec<Node>,
    numbers: FxHashMap<String, usize>,
    edges: Vec<Edge>,
}

pub(super) fn parse(text: &str) -> Result<Draft> {
    let (nodes, numbers, edges) = Default::default();
    let mut parser = Parser { tokens: Tokens::new(text)?, nodes, numbers, edges };
    parser.graph()?;
    let task = |Node { id, line, default, weight }| match weight.or(default) {
        Some(work) => {
            Ok(Task { id, cost: Numbers::One(work), release: 0.0, place: Place::Line(line) })
        }
        None => {
            fail_at(line, format!("task {id:?} is unknown: nothing gives it a Weight or a size"))
        }
    };
    let tasks = parser.nodes.into_iter().map(task).collect::<Result<_>>()?;
    Ok(Draft { tasks, edges: parser.edges, ..Draft::default() })
}

impl Parser<'_> {
    fn expected<T>(&self, what: &str) -> Result<T> {
        fail_at(self.tokens.line, format!("expected {what}, but found {}", self.tokens.current))
    }

    /// Passes a symbol or a keyword, if it is next.
    fn accept(&mut self, text: &str) -> Result<bool> {
        let found = match &self.tokens.current {
            Token::Symbol(symbol) => *symbol == text,
            Token::Word(word) => word.eq_ignore_ascii_case(text),
            Token::Quoted(_) | Token::End => false,
        };
        if found {
            self.tokens.advance()?;
        }
        Ok(found)
    }

    fn at(&self, symbol: &'static str) -> bool {
        self.tokens.current == Token::Symbol(symbol)
    }

    fn name(&mut self) -> Result<String> {
        let mut name = String::new();
        loop {
            let (Token::Word(part) | Token::Quoted(part)) = &self.tokens.current else {
                return self.expected("a name or a number");
            };
            name += part;
            if !(matches!(self.tokens.advance()?, Token::Quoted(_)) && self.accept("+")?) {
                return Ok(name);
            }
        }
    }

    fn graph(&mut self) -> Result<()> {
        self.accept("strict")?;
        if !self.accept("digraph")? {
            return self.expected("a JSON object, a DOT digraph or an STG count of tasks");
        }
        self.block(Defaults::default())?;
        self.accept(";")?;
        if self.tokens.current == Token::End {
            Ok(())
        } else {
            self.expected("nothing after the graph")
        }
    }

    /// An optional name and statements in braces. It gives the nodes that those mention.
    fn block(&mut self, mut defaults: Defaults) -> Result<Vec<usize>> {
        defaults.depth += 1;
        if defaults.depth > DEEPEST_SUBGRAPH {
            return fail_at(
                self.tokens.line,
                format!("subgraphs nest deeper than the limit of {DEEPEST_SUBGRAPH}"),
            );
        }
        if !self.at("{") {
            self.name()?;
        }
        if !self.accept("{")? {
            return self.expected("\"{\"");
        }
        let mut mentioned = Vec::new();
        while !self.accept("}")? {
            if self.accept("node")? {
                defaults.node = self.attributes(Some("a node"))?.or(defaults.node);
            } else if self.accept("edge")? {
                defaults.edge = self.attributes(Some("an edge"))?.or(defaults.edge);
            } else if self.accept("graph")? {
                self.attributes(None)?;
            } else if !self.accept(";")? {
                mentioned.extend(self.statement(defaults)?);
            }
        }
        mentioned.sort_unstable();
        mentioned.dedup();
        Ok(mentioned)
    }

    /// Nodes, a chain of edges, or an attribute of the graph.
    fn statement(&mut self, defaults: Defaults) -> Result<Vec<usize>> {
        let line = self.tokens.line;
        let mut ends = vec![self.operand(defaults)?];
        while self.accept("->")? {
            ends.push(self.operand(defaults)?);
        }
        if self.at("--") {
            return self.expected("\"->\", since a dependency has a direction");
        }
        let Some(&first) = ends.iter().flatten().next() else { return Ok(Vec::new()) };
        let owner = if ends.len() > 1 { "the edge from" } else { "task" };
        let weight = self.attributes(Some(&format!("{owner} {:?}", self.nodes[first].id)))?;
        for &node in ends[0].iter().filter(|_| ends.len() == 1 && weight.is_some()) {
            let node = &mut self.nodes[node];
            if node.weight.is_some() {
                let (id, first) = (&node.id, node.line);
                return fail_at(
                    line,
                    format!("the id {id:?} is a duplicate of that at line {first}"),
                );
            }
            (node.weight, node.line) = (weight, line);
        }
        let size = weight.or(defaults.edge).unwrap_or(0.0);
        for pair in ends.windows(2) {
            check_limit("edges", self.edges.len() + pair[0].len() * pair[1].len(), MOST_EDGES)?;
            for (&from, &to) in
                pair[0].iter().flat_map(|from| pair[1].iter().map(move |to| (from, to)))
            {
                let (from, to) = (End::Position(from), End::Position(to));
                self.edges.push(Edge {
                    from,
                    to,
                    transfer: Transfer::Size(size),
                    place: Place::Line(line),
                });
            }
        }
        Ok(ends.concat())
    }

    /// The nodes of a subgraph or of a list with commas.
    fn operand(&mut self, defaults: Defaults) -> Result<Vec<usize>> {
        if self.accept("subgraph")? || self.at("{") {
            return self.block(defaults);
        }
        let mut nodes = Vec::new();
        loop {
            let (line, id) = (self.tokens.line, self.name()?);
            if self.accept("=")? {
                return self.name().map(|_| nodes);
            }
            while self.accept(":")? {
                self.name()?;
            }
            nodes.push(*self.numbers.entry(id).or_insert_with_key(|id| {
                self.nodes.push(Node {
                    id: id.clone(),
                    line,
                    default: defaults.node,
                    weight: None,
                });
                self.nodes.len() - 1
            }));
            check_limit("tasks", self.nodes.len(), MOST_TASKS)?;
            if !self.accept(",")? {
                return Ok(nodes);
            }
        }
    }

    /// The `Weight`, or else the `size`, in any lists that follow. Only those of an `owner` count.
    fn attributes(&mut self, owner: Option<&str>) -> Result<Option<f64>> {
        let mut found = [("Weight", None), ("size", None)];
        while self.accept("[")? {
            while !self.accept("]")? {
                let key = self.name()?;
                if !self.accept("=")? {
                    return self.expected(&format!("\"=\" after {key:?}"));
                }
                let (line, value) = (self.tokens.line, self.name()?);
                let slot = found.iter_mut().find(|(name, _)| name.eq_ignore_ascii_case(&key));
                if let (Some(owner), Some((name, slot))) = (owner, slot) {
                    *slot = Some(amount(&value, format_args!("the {name} of {owner}"), line)?);
                }
                _ = self.accept(",")? || self.accept(";")?;
            }
        }
        Ok(found[0].1.or(found[1].1))
    }
}

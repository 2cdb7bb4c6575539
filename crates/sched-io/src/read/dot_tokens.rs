//! The words and symbols of Graphviz DOT.

use super::lexing::{quoted_length, skip_blanks};
use super::{Result, fail_at};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// A name or a number without quotes, which may be a keyword.
    Word(String),
    Quoted(String),
    Symbol(&'static str),
    End,
}

impl std::fmt::Display for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Token::Word(text) | Token::Quoted(text) => write!(f, "{text:?}"),
            Token::Symbol(symbol) => write!(f, "{symbol:?}"),
            Token::End => f.write_str("the end of the file"),
        }
    }
}

pub(super) struct Tokens<'a> {
    rest: &'a str,
    rest_line: usize,
    pub current: Token,
    /// That of the current token.
    pub line: usize,
}

impl<'a> Tokens<'a> {
    pub(super) fn new(text: &'a str) -> Result<Tokens<'a>> {
        let mut tokens = Tokens { rest: text, rest_line: 1, current: Token::End, line: 1 };
        tokens.advance()?;
        Ok(tokens)
    }

    /// Gives the current token, and moves to the next.
    pub(super) fn advance(&mut self) -> Result<Token> {
        self.take(self.rest.len() - skip_blanks(self.rest).len());
        self.line = self.rest_line;
        let next = self.scan()?;
        Ok(std::mem::replace(&mut self.current, next))
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        self.rest_line += taken.bytes().filter(|&byte| byte == b'\n').count();
        taken
    }

    fn scan(&mut self) -> Result<Token> {
        const SYMBOLS: [&str; 11] = ["->", "--", "{", "}", "[", "]", "=", ";", ",", ":", "+"];
        let Some(first) = self.rest.chars().next() else { return Ok(Token::End) };
        if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| self.rest.starts_with(symbol)) {
            self.take(symbol.len());
            return Ok(Token::Symbol(symbol));
        }
        if first == '"' || first == '<' {
            let mut depth = 0;
            let closes = |byte| {
                depth += i64::from(byte == b'<') - i64::from(byte == b'>');
                depth == 0
            };
            let length = match first {
                '"' => quoted_length(self.rest),
                _ => self.rest.bytes().position(closes).map(|end| end + 1),
            };
            let Some(length) = length else { return fail_at(self.line, "this string never ends") };
            let inner = &self.take(length)[1..length - 1];
            return Ok(Token::Quoted(inner.replace("\\\n", "").replace("\\\"", "\"")));
        }
        let is_number = first.is_ascii_digit() || first == '-' || first == '.';
        let ends = |&(index, c): &(usize, char)| match c {
            '+' | '-' => {
                let in_exponent = self.rest[..index].ends_with(['e', 'E'])
                    && self.rest[index + 1..].starts_with(|c: char| c.is_ascii_digit());
                !(is_number && (index == 0 || in_exponent))
            }
            _ => {
                c.is_whitespace()
                    || (c.is_ascii() && !c.is_ascii_alphanumeric() && !"_.".contains(c))
            }
        };
        match self.rest.char_indices().find(ends).map_or(self.rest.len(), |(index, _)| index) {
            0 if self.rest.starts_with("/*") => fail_at(self.line, "this comment never ends"),
            0 => fail_at(self.line, format!("{first:?} has no meaning here, in JSON, DOT or STG")),
            length => Ok(Token::Word(self.take(length).into())),
        }
    }
}

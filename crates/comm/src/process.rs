//! The processes of this host, as Linux's `/proc` shows them. Elsewhere none is found.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process(pub u32);

/// The fields of `/proc/ID/stat` that we read, counted from the one after the program's name.
#[derive(Clone, Copy)]
enum Field {
    Parent = 1,
    Terminal = 4,
    Start = 19,
    IgnoredSignals = 30,
}

impl Process {
    pub(crate) fn this() -> Process {
        Process(std::process::id())
    }

    /// Its parent, that one's parent, and so on.
    pub(crate) fn ancestors(self) -> impl Iterator<Item = Process> {
        std::iter::successors(self.parent(), |process| process.parent())
    }

    pub(crate) fn parent(self) -> Option<Process> {
        self.field(Field::Parent).filter(|&id| id != 0).map(|id| Process(id as u32))
    }

    /// Those that still run: a launcher may be in no hurry to collect the ones that have ended.
    pub(crate) fn children(self) -> impl Iterator<Item = Process> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Process));
        all.filter(move |process| process.parent() == Some(self) && !process.has_ended())
    }

    /// Only its owner may know this.
    pub(crate) fn program(self) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/exe", self.0)).ok()
    }

    /// The file name of its program, which for a script is the interpreter.
    pub(crate) fn name(self) -> String {
        let file = self.program().and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
        file.or_else(|| Some(self.read("comm")?.trim_end().to_owned())).unwrap_or_default()
    }

    /// The first word of its command line, where a daemon may say what it serves.
    pub(crate) fn title(self) -> String {
        self.read("cmdline").unwrap_or_default().split('\0').next().unwrap_or_default().to_owned()
    }

    /// Whether one of its control groups, or one around it, has this name.
    pub(crate) fn is_in_control_group(self, name: &str) -> bool {
        self.read("cgroup").is_some_and(|paths| paths.split(['/', '\n']).any(|part| part == name))
    }

    /// The word after `flag` on its command line.
    pub(crate) fn option(self, flag: &str) -> Option<String> {
        self.read("cmdline")?.split('\0').skip_while(|&word| word != flag).nth(1).map(String::from)
    }

    /// Whether it is a shell at which somebody types. To control its jobs, that has a terminal and
    /// ignores the signals by which the terminal stops them.
    pub(crate) fn is_prompt(self) -> bool {
        const STOPS: u64 = 1 << (libc::SIGTSTP - 1) | 1 << (libc::SIGTTOU - 1);
        self.field(Field::Terminal).is_some_and(|terminal| terminal != 0)
            && self.field(Field::IgnoredSignals).is_some_and(|ignored| ignored & STOPS == STOPS)
    }

    pub(crate) fn started(self) -> Option<SystemTime> {
        // SAFETY: this only asks the system.
        let ticks = unsafe { libc::sysconf(libc::_SC_CLK_TCK) } as f64;
        let uptime: f64 =
            fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
        let age = uptime - self.field(Field::Start)? as f64 / ticks;
        SystemTime::now().checked_sub(Duration::try_from_secs_f64(age.max(0.0)).ok()?)
    }

    fn has_ended(self) -> bool {
        self.read("stat")
            .is_none_or(|all| all.rsplit_once(") ").is_some_and(|it| it.1.starts_with('Z')))
    }

    fn field(self, field: Field) -> Option<u64> {
        // The name may itself hold brackets and spaces.
        self.read("stat")?.rsplit_once(") ")?.1.split(' ').nth(field as usize)?.parse().ok()
    }

    fn read(self, file: &str) -> Option<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.0)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_child_is_found_until_it_has_gone() {
        let mut shell = Command::new("sh");
        shell.args(["-c", "echo; read line", "--port", "a:1"]);
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let (this, process) = (Process::this(), Process(child.id()));
        assert_eq!(process.ancestors().next(), Some(this));
        assert!(this.children().any(|found| found == process));
        assert!(process.name().ends_with("sh") && !process.is_prompt());
        assert_eq!(process.option("--port").as_deref(), Some("a:1"));
        assert!(process.title() == "sh" && !process.is_in_control_group("no such group"));
        assert!(process.started().is_some());
        child.wait().unwrap();
        assert!(this.children().all(|found| found != process));
    }
}

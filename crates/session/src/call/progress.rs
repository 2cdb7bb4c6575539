//! A line on the terminal that shows how far a long call has come.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use partita_runtime::Progress;

const VARIABLE: &str = "PARTITA_PROGRESS";
const SHOW_AFTER: Duration = Duration::from_secs(2);
const REDRAW_AFTER: Duration = Duration::from_millis(200);
const WIDTH: usize = 24;
/// Goes to the start of the line, and erases it.
const ERASE: &str = "\r\x1b[K";

/// Whether some call has the line. Calls on other threads then stay silent.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// It does nothing, not even read a clock, until a call first reports to it.
#[derive(Default)]
pub(crate) struct Meter(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Unused,
    Waiting {
        began: Instant,
    },
    Shown {
        began: Instant,
        drawn: Instant,
    },
    Off,
}

fn is_wanted() -> bool {
    match std::env::var(VARIABLE).unwrap_or_default().to_lowercase().as_str() {
        "0" | "false" | "no" | "off" | "never" => false,
        "1" | "true" | "yes" | "on" | "always" => true,
        _ => std::io::stderr().is_terminal() && std::env::var("TERM").as_deref() != Ok("dumb"),
    }
}

fn line(Progress { done, total, unit }: Progress, elapsed: Duration) -> String {
    let seconds = elapsed.as_secs();
    let Some(total) = total.map(|total| total.max(done).max(1)) else {
        return format!("partita: {done} {unit}, {seconds} s");
    };
    let filled = "#".repeat((WIDTH as f64 * done as f64 / total as f64) as usize);
    format!("partita: [{filled:WIDTH$}] {done}/{total} {unit}, {seconds} s")
}

impl Meter {
    pub(crate) fn update(&self, progress: Progress) {
        let mut state = partita_cluster::lock(&self.0);
        let now = Instant::now();
        let began = match *state {
            State::Unused => return *state = State::Waiting { began: now },
            State::Waiting { began } if now - began >= SHOW_AFTER => {
                if !is_wanted() || IS_TAKEN.swap(true, Ordering::Acquire) {
                    return *state = State::Off;
                }
                began
            }
            State::Shown { began, drawn } if now - drawn >= REDRAW_AFTER => began,
            State::Waiting { .. } | State::Shown { .. } | State::Off => return,
        };
        *state = State::Shown { began, drawn: now };
        _ = std::io::stderr()
            .write_all(format!("{ERASE}{}", line(progress, now - began)).as_bytes());
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let State::Shown { .. } = self.0.get_mut().unwrap_or_else(PoisonError::into_inner) {
            _ = std::io::stderr().write_all(ERASE.as_bytes());
            IS_TAKEN.store(false, Ordering::Release);
        }
    }
}

//! Exit codes, and the errors that lead to them.

use crosslock::Error;

/// From 69 to 78 they follow sysexits.h; from 126 on, the shell.
pub mod code {
    pub const FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const STORE: u8 = 69;
    pub const LOST: u8 = 70;
    pub const BUSY: u8 = 75;
    pub const CONFIG: u8 = 78;
    pub const NOT_EXECUTABLE: u8 = 126;
    pub const NOT_FOUND: u8 = 127;

    pub fn of_signal(signal: i32) -> u8 {
        (128 + signal) as u8
    }
}

/// An exit code, with or without something to say.
pub type Outcome = Result<u8, Failure>;

pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Into<String>) -> Failure {
        Failure { code, message: message.into() }
    }

    /// Puts the command's flags in place of the library's words for them.
    pub fn reworded(self, words: &str, flag: &str) -> Failure {
        Failure::new(self.code, self.message.replace(words, flag))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let code = match error {
            Error::Timeout { .. } => code::BUSY,
            Error::Lost { .. } => code::LOST,
            Error::Config { .. } => code::CONFIG,
            _ => code::STORE,
        };
        Failure::new(code, error.to_string())
    }
}

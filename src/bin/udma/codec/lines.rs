//! The loop of a filter: each line gives a result or a message, and a bad one stops nothing.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};

/// Far more than any entry needs, however it is spaced.
const MAX_LINE_BYTES: usize = 64 * 1024;

const UNWRITABLE: &str = "cannot write the output";

/// Where the lines come from.
#[derive(clap::Args)]
pub struct Input {
    /// The file to read; `-` is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
}

/// What turns lines into results.
pub trait Filter {
    /// Takes a line that is trimmed and not blank.
    fn line(&mut self, number: u64, text: &str, report: &mut Report) -> io::Result<()>;

    /// Reports what was held back for further lines.
    fn end(&mut self, _: &mut Report) -> io::Result<()> {
        Ok(())
    }
}

impl Input {
    pub fn run(self, filter: impl Filter) -> Result<ExitCode> {
        let mut report = Report { out: BufWriter::new(io::stdout().lock()), failed: false };
        if let Err(error) = self.pump(&mut report, filter) {
            // A reader that has seen enough, such as `head`, is not a fault.
            if error.downcast_ref().map(io::Error::kind) != Some(ErrorKind::BrokenPipe) {
                return Err(error);
            }
        }
        Ok(if report.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(match self.file.as_os_str() == "-" {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(&self.file)?),
        })
    }

    fn pump(&self, report: &mut Report, mut filter: impl Filter) -> Result<()> {
        let unreadable = || format!("cannot read {}", self.file.display());
        let mut input = BufReader::with_capacity(64 * 1024, self.open().with_context(unreadable)?);
        let mut line = Vec::new();
        for number in 1.. {
            // Only a read that may block needs the results so far to be out.
            if !input.buffer().contains(&b'\n') {
                report.out.flush().context(UNWRITABLE)?;
            }
            line.clear();
            let mut bounded = input.by_ref().take(MAX_LINE_BYTES as u64 + 1);
            if bounded.read_until(b'\n', &mut line).with_context(unreadable)? == 0 {
                break;
            }
            let content = line.strip_suffix(b"\n").unwrap_or(&line);
            match text(content) {
                Ok("") => Ok(()),
                Ok(text) => filter.line(number, text, report),
                Err(error) => report.print(number, Err(error)),
            }
            .context(UNWRITABLE)?;
            if content.len() > MAX_LINE_BYTES {
                input.skip_until(b'\n').with_context(unreadable)?;
            }
        }
        filter.end(report).and_then(|()| report.out.flush()).context(UNWRITABLE)
    }
}

fn text(line: &[u8]) -> Result<&str> {
    ensure!(
        line.len() <= MAX_LINE_BYTES,
        "the line is longer than {MAX_LINE_BYTES} bytes; put one entry on each line"
    );
    let text = str::from_utf8(line).map_err(|error| {
        anyhow!("{error}; save text as UTF-8, or dump a binary file with `xxd`")
    })?;
    let text = text.trim_start_matches('\u{feff}').trim();
    ensure!(!text.contains('\r'), "the line has a lone CR in it; end lines with LF or CRLF");
    Ok(text)
}

/// Where results and messages go.
pub struct Report {
    out: BufWriter<io::StdoutLock<'static>>,
    failed: bool,
}

impl Report {
    /// `line` is the line's number, with anything else that places the result.
    pub fn print(&mut self, line: impl Display, result: Result<String>) -> io::Result<()> {
        let error = match result {
            Ok(text) => return writeln!(self.out, "{text}"),
            Err(error) => error,
        };
        self.failed = true;
        // Keeps results and messages in order where both reach one terminal.
        self.out.flush()?;
        // A message may quote the input, which must not drive that terminal.
        let message = format!("{error:#}").replace(char::is_control, "\u{fffd}");
        // The exit status still tells of the bad line, so a lost message need not stop the rest.
        _ = io::stderr().write_all(format!("udma: line {line}: {message}\n").as_bytes());
        Ok(())
    }
}

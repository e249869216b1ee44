//! Whole lines of bounded length over a stream socket, blocking or not.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, send};

use super::Message;
use crate::job::ProtocolError;

/// The longest line accepted: well above the longest name, key and value together.
const MAX_LINE: usize = 4096;

/// One end of a PMI connection.
pub(in crate::job) struct Channel {
    socket: BufReader<UnixStream>,
    /// The start of a line whose end has not arrived.
    line: Vec<u8>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket: BufReader::with_capacity(MAX_LINE, socket), line: Vec::new() }
    }

    pub fn socket(&self) -> &UnixStream {
        self.socket.get_ref()
    }

    /// Sends `line` and its newline together, because Slurm takes each read for one request.
    pub fn send(&self, line: &str) -> Result<(), ProtocolError> {
        let line = format!("{line}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            // A C program that links us does not ignore SIGPIPE.
            match send(self.socket().as_raw_fd(), rest, MsgFlags::MSG_NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => return Err(ProtocolError::Unread),
                Err(errno) => return Err(classify(errno.into())),
            }
        }
        Ok(())
    }

    /// The next message, or `None` if the socket would block or timed out before its end.
    pub fn receive(&mut self) -> Result<Option<Message>, ProtocolError> {
        let room = (MAX_LINE - self.line.len()) as u64;
        match self.socket.by_ref().take(room).read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(classify(error)),
            Ok(_) if self.line.ends_with(b"\n") => {
                let message = Message::parse(&self.line);
                self.line.clear();
                message.map(Some)
            }
            Ok(_) if self.line.len() == MAX_LINE => Err(ProtocolError::TooLong { max: MAX_LINE }),
            Ok(_) => Err(ProtocolError::Closed),
        }
    }

    /// Ends the connection, even if other descriptors of this end are open.
    pub fn hang_up(&self) {
        // It fails only if the connection has already ended.
        let _ = self.socket().shutdown(Shutdown::Both);
    }
}

fn classify(error: io::Error) -> ProtocolError {
    match error.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => ProtocolError::Closed,
        _ => ProtocolError::Io(error),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn lines_may_arrive_in_pieces_or_together() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let mut channel = Channel::new(ours);
        theirs.write_all(b"cmd=fi").unwrap();
        assert!(channel.receive().unwrap().is_none());
        theirs.write_all(b"rst\ncmd=second\ncmd=cut").unwrap();
        drop(theirs);
        assert_eq!(channel.receive().unwrap().unwrap().command(), "first");
        assert_eq!(channel.receive().unwrap().unwrap().command(), "second");
        assert!(matches!(channel.receive(), Err(ProtocolError::Closed)));
    }

    #[test]
    fn the_limit_counts_the_newline() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (mut ours, theirs) = (Channel::new(ours), Channel::new(theirs));
        let longest = format!("{:x<1$}", "cmd=", MAX_LINE - 1);
        theirs.send(&longest).unwrap();
        theirs.send(&format!("{longest}x")).unwrap();
        assert_eq!(ours.receive().unwrap().unwrap().line(), longest);
        assert!(matches!(ours.receive(), Err(ProtocolError::TooLong { .. })));
    }
}

//! Bytes on the control connection: a preamble, then frames of a length, a kind and JSON.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Shutdown};
use std::time::{Duration, Instant};

use device::host::signals;
use model::error::{Error, Reason, Result, failed};
use model::units::{format_bytes, printable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::Message;

pub const PROTOCOL: u32 = 2;
pub(super) const RELEASE: &str = env!("CARGO_PKG_VERSION");
const SAME_RELEASE: &str = "install the same release at both ends";
const MAGIC: &[u8; 12] = b"rdmabench\0\0\0";
/// As long as the version that perftest sends first, so that either program answers the other.
const PREAMBLE_LEN: usize = 16;
const HEADER_LEN: usize = 5;
pub const LARGEST_FRAME: usize = 4 << 20;
/// In a mesh, one message may be about thousands of flows.
const LARGEST_MESH_FRAME: usize = 256 << 20;
/// Before admission, a stranger gets no more memory than this.
const LARGEST_GREETING: usize = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    Heartbeat,
    Abort,
    Data,
    /// What an end had measured. It follows the aborts.
    Last,
}

#[derive(Debug, PartialEq)]
pub struct Frame {
    pub kind: FrameKind,
    pub body: Vec<u8>,
}

impl Frame {
    pub fn new(kind: FrameKind, name: &str, message: &impl Serialize) -> Result<Self> {
        let mut body = format!("{name} ").into_bytes();
        serde_json::to_writer(&mut body, message)
            .map_err(|error| failed!("cannot encode a control message: {error}"))?;
        Ok(Self { kind, body })
    }

    pub fn decode<M: Message>(&self) -> Result<M> {
        self.decode_as(M::NAME)
    }

    fn name(&self) -> &[u8] {
        self.body.split(|byte| *byte == b' ').next().unwrap_or_default()
    }

    pub(super) fn decode_as<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let short = |text: &str| printable(text).chars().take(200).collect::<String>();
        if self.name() != name.as_bytes() {
            let sent = short(&String::from_utf8_lossy(self.name()));
            return Err(failed!("the peer sent the control message {sent} where {name} was due; {SAME_RELEASE}")
                .because(Reason::OutOfTurn));
        }
        serde_json::from_slice(&self.body[name.len()..]).map_err(|error| {
            failed!(
                "the peer sent a control message that makes no sense as {name} ({}); {SAME_RELEASE}",
                short(&error.to_string())
            )
        })
    }

    fn encode(&self) -> Vec<u8> {
        [&(self.body.len() as u32).to_be_bytes()[..], &[self.kind as u8], &self.body].concat()
    }

    /// Takes the first frame out of `pending`, if all of it is there.
    pub fn split_from(pending: &mut Vec<u8>, largest: usize) -> Result<Option<Self>> {
        let Some(([a, b, c, d, kind], rest)) = pending.split_first_chunk::<HEADER_LEN>() else { return Ok(None) };
        let len = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
        check_length(len, largest)?;
        let kind =
            [FrameKind::Heartbeat, FrameKind::Abort, FrameKind::Data, FrameKind::Last].get(usize::from(*kind)).copied();
        let kind = kind.ok_or_else(|| failed!("the peer sent a control message of an unknown kind"))?;
        let frame = rest.get(..len).map(|body| Self { kind, body: body.to_vec() });
        if frame.is_some() {
            pending.drain(..HEADER_LEN + len);
        }
        Ok(frame)
    }
}

fn check_length(len: usize, largest: usize) -> Result<()> {
    if len > largest {
        let len = format_bytes(len as u64);
        let largest = format_bytes(largest as u64);
        return Err(failed!("a control message of {len} is above the limit of {largest}"));
    }
    Ok(())
}

pub(super) fn another_release(theirs: &str) -> Error {
    failed!(
        "the peer is another release of rdmabench ({theirs}), and this one is {RELEASE}, with protocol version {PROTOCOL}; {SAME_RELEASE}. \
         A command that has --ssh sends the far end this one"
    )
    .because(Reason::NotAdmitted)
}

fn check_preamble(preamble: &[u8]) -> Result<()> {
    match preamble.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk()).map(|version| u32::from_be_bytes(*version)) {
        Some(PROTOCOL) => Ok(()),
        Some(theirs) => Err(another_release(&format!("one with protocol version {theirs}"))),
        None => {
            let text = String::from_utf8_lossy(preamble.split(|byte| *byte == 0).next().unwrap_or_default());
            // perftest opens with its version, as in 6.06.
            Err(match text.parse::<f32>().ok().and(text.split_once('.')) {
                Some(_) => failed!(
                    "the peer is perftest {text}, which has a protocol of its own; add --peer perftest to lat or bw, \
                     or run `rdmabench perftest PROGRAM` with its flags"
                ),
                None => failed!("the peer is not rdmabench: it sent {text:?}. Check the host and --port"),
            })
        }
    }
}

pub struct FramedSocket {
    socket: Socket,
    pending: Vec<u8>,
    largest_frame: usize,
}

impl FramedSocket {
    pub fn new(socket: Socket) -> Self {
        // Fails for a local pair, which has no such delay.
        let _ = socket.set_tcp_nodelay(true);
        Self { socket, pending: Vec::new(), largest_frame: LARGEST_FRAME }
    }

    pub fn for_mesh(self) -> Self {
        Self { largest_frame: LARGEST_MESH_FRAME, ..self }
    }

    /// Two ends within this process.
    pub fn pair() -> Result<(Self, Self)> {
        let (one, other) = Socket::pair(Domain::UNIX, Type::STREAM, None).map_err(broken)?;
        Ok((Self::new(one), Self::new(other)))
    }

    /// A second handle, for writing while another thread reads.
    pub fn writer(&self) -> Result<Self> {
        Ok(Self { largest_frame: self.largest_frame, ..Self::new(self.socket.try_clone().map_err(broken)?) })
    }

    pub fn local_ip(&self) -> Option<IpAddr> {
        Some(self.socket.local_addr().ok()?.as_socket()?.ip().to_canonical())
    }

    pub fn peer_ip(&self) -> Option<IpAddr> {
        Some(self.socket.peer_addr().ok()?.as_socket()?.ip().to_canonical())
    }

    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    pub fn write(&self, frame: &Frame, deadline: Instant) -> Result<()> {
        check_length(frame.body.len(), self.largest_frame)?;
        self.write_bytes(&frame.encode(), deadline)
    }

    pub fn write_bytes(&self, mut bytes: &[u8], deadline: Instant) -> Result<()> {
        while !bytes.is_empty() {
            self.socket.set_write_timeout(Some(slice_until(deadline))).map_err(broken)?;
            match self.socket.send_with_flags(bytes, libc::MSG_NOSIGNAL) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(error) if !is_pause(&error) => return Err(broken(error)),
                Err(_) => {}
            }
            if !bytes.is_empty() && Instant::now() >= deadline {
                return Err(failed!("the peer has stopped reading the control connection"));
            }
        }
        Ok(())
    }

    /// Waits a moment for more bytes, and says whether any came.
    pub fn fill(&mut self, deadline: Instant) -> Result<bool> {
        self.socket.set_read_timeout(Some(slice_until(deadline))).map_err(broken)?;
        // Most reads get a heartbeat or nothing, and need little room cleared.
        let known = self.pending.len();
        self.pending.resize(known + if known == 0 { 512 } else { 16 << 10 }, 0);
        let read = self.socket.read(&mut self.pending[known..]);
        self.pending.truncate(known + read.as_ref().map_or(0, |len| *len));
        match read {
            Ok(0) => Err(closed()),
            Ok(_) => Ok(true),
            Err(error) if is_pause(&error) => Ok(false),
            Err(error) => Err(broken(error)),
        }
    }

    /// Waits a moment only if nothing has come yet.
    pub fn take_bytes(&mut self, deadline: Instant) -> Result<Vec<u8>> {
        if self.pending.is_empty() {
            self.fill(deadline)?;
        }
        Ok(self.take_pending())
    }

    pub fn take_pending(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.pending)
    }

    /// For a peer that sends no heartbeats: the connection breaks once its host has been silent this long.
    pub fn keep_alive(&self, timeout: Duration) {
        let step = Duration::from_secs((timeout / 4).as_secs().clamp(1, 60));
        let _ = self.socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(step).with_interval(step).with_retries(3));
    }

    pub fn take_frame(&mut self) -> Result<Option<Frame>> {
        Frame::split_from(&mut self.pending, self.largest_frame)
    }

    fn await_with<T>(&mut self, deadline: Instant, take: impl Fn(&mut Vec<u8>) -> Result<Option<T>>) -> Result<T> {
        loop {
            if let Some(taken) = take(&mut self.pending)? {
                return Ok(taken);
            }
            signals::check()?;
            if Instant::now() >= deadline {
                return Err(failed!(
                    "the peer accepted the connection but does not answer; is it a running rdmabench?"
                ));
            }
            self.fill(deadline)?;
        }
    }

    pub fn write_preamble(&self, deadline: Instant) -> Result<()> {
        self.write_bytes(&[&MAGIC[..], &PROTOCOL.to_be_bytes()].concat(), deadline)
    }

    /// The peer's first bytes, which stay to be read.
    pub fn peek_preamble(&mut self, deadline: Instant) -> Result<Vec<u8>> {
        self.await_with(deadline, |pending| {
            let is_stray_line = pending.contains(&b'\n') && !pending.starts_with(MAGIC);
            Ok((pending.len() >= PREAMBLE_LEN || is_stray_line)
                .then(|| pending[..pending.len().min(PREAMBLE_LEN)].into()))
        })
    }

    pub fn read_preamble(&mut self, deadline: Instant) -> Result<()> {
        let preamble = self.peek_preamble(deadline)?;
        self.pending.drain(..preamble.len());
        check_preamble(&preamble)
    }

    pub fn write_greeting<T: Message>(&self, message: &T, deadline: Instant) -> Result<()> {
        self.write(&Frame::new(FrameKind::Data, T::NAME, message)?, deadline)
    }

    pub fn read_greeting<T: Message>(&mut self, deadline: Instant) -> Result<T> {
        self.await_with(deadline, |pending| Frame::split_from(pending, LARGEST_GREETING))?.decode()
    }
}

fn slice_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).clamp(Duration::from_millis(1), Duration::from_millis(250))
}

fn is_pause(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

fn closed() -> Error {
    failed!("the control connection was closed: the process there ended or was killed. Look at its output")
}

fn broken(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => closed(),
        _ => failed!("the control connection broke: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn other_programs_and_versions_are_named() {
        let message = |preamble: &[u8]| check_preamble(preamble).unwrap_err().to_string();
        assert!(message(b"6.06\0\0\0\0\0\0\0\0\0\0\0\0").contains("is perftest 6.06"));
        assert!(message(b"GET / HTTP/1.1\r\n").contains("not rdmabench"));
        let newer = message(b"rdmabench\0\0\0\0\0\0\x09");
        assert!(newer.contains("version 9") && newer.contains("version 2;"), "{newer}");
        let frame = Frame::new(FrameKind::Data, "Request", &1).unwrap();
        assert_eq!(frame.decode_as("Request"), Ok(1));
        assert!(frame.decode_as::<u8>("Mail").unwrap_err().message().contains("message Request where Mail was due"));
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn frames_survive_any_cutting(bodies in vec(vec(any::<u8>(), 0..40), 0..6), cut in 1..50usize) {
            let frames: Vec<_> = bodies.into_iter().map(|body| Frame { kind: FrameKind::Data, body }).collect();
            let mut pending = Vec::new();
            let mut found = Vec::new();
            for sge in frames.iter().flat_map(Frame::encode).collect::<Vec<_>>().chunks(cut) {
                pending.extend(sge);
                found.extend(std::iter::from_fn(|| Frame::split_from(&mut pending, 40).unwrap()));
            }
            prop_assert_eq!((found, pending.len()), (frames, 0));
        }

        #[test]
        fn no_bytes_make_a_frame_above_the_limit(mut bytes in vec(prop_oneof![3 => 0..3u8, 1 => any::<u8>()], 0..64)) {
            while let Ok(Some(frame)) = Frame::split_from(&mut bytes, 16) {
                prop_assert!(frame.body.len() <= 16);
            }
        }
    }
}

//! Why a work request failed, and what to do about it.

use model::error::{Error, failed};
use model::words;
use model::words::{Term, Words};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WcStatus {
    LocalLength,
    LocalOperation,
    LocalProtection,
    Flushed,
    BadResponse,
    RemoteInvalidRequest,
    RemoteAccess,
    RemoteOperation,
    RetryExceeded,
    ReceiverNotReady,
    Fatal,
    Other(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WcError {
    pub status: WcStatus,
    pub vendor_code: u32,
}

impl WcStatus {
    fn diagnosis(self) -> (&'static str, Words) {
        match self {
            Self::LocalLength => (
                "local length error",
                words!["a message was larger than its receive buffer or than the port allows; lower ", Term::Size],
            ),
            Self::LocalOperation => (
                "local queue pair operation error",
                words!["the device rejected the request's form; try ", Term::Inline, " 0, and look in dmesg"],
            ),
            Self::LocalProtection => (
                "local protection error",
                "the device could not reach a registered buffer; check the IOMMU's settings, and look in dmesg".into(),
            ),
            Self::Flushed => ("work request flushed", "the queue pair had already failed; look in dmesg".into()),
            Self::BadResponse => {
                ("bad response", "the peer's device answered out of protocol; compare the firmware of both ends".into())
            }
            Self::RemoteInvalidRequest => (
                "remote invalid request",
                "the peer's queue pair does not allow this verb or size; compare both ends with `rdmabench devices`"
                    .into(),
            ),
            Self::RemoteAccess => (
                "remote access error",
                "the peer's memory is no longer registered for this access; look at the peer's message".into(),
            ),
            Self::RemoteOperation => (
                "remote operation error",
                "the peer's device could not carry out the request; look in the peer's dmesg".into(),
            ),
            Self::RetryExceeded => {
                ("transport retry counter exceeded", "packets or their acknowledgements do not get through".into())
            }
            Self::ReceiverNotReady => (
                "receiver-not-ready retries exceeded",
                words!["the peer had no receive posted; raise ", Term::RecvDepth, " or lower ", Term::Depth],
            ),
            Self::Fatal => ("fatal device error", "the device has failed; look in dmesg, and reload its driver".into()),
            Self::Other(_) => ("an uncommon error", "look the status up in ibv_poll_cq(3), and look in dmesg".into()),
        }
    }
}

impl WcError {
    /// `what` is the kind of request, such as "write" or "receive".
    #[cold]
    pub fn explain(self, what: &str, qp: usize) -> Error {
        let (cause, remedy) = self.status.diagnosis();
        let status = if let WcStatus::Other(code) = self.status { format!(", status {code}") } else { String::new() };
        let vendor =
            if self.vendor_code == 0 { String::new() } else { format!(", vendor code {:#x}", self.vendor_code) };
        let fact = format!("a {what} on queue pair {qp} failed ({cause}{status}{vendor})");
        match self.status {
            WcStatus::Flushed | WcStatus::RetryExceeded => failed!(["{fact}: ", remedy]).blaming_the_path(),
            WcStatus::RemoteInvalidRequest
            | WcStatus::BadResponse
            | WcStatus::LocalLength
            | WcStatus::LocalOperation => failed!("{fact}").blaming_settings(remedy),
            _ => failed!(["{fact}: ", remedy]),
        }
    }
}

#[test]
fn the_peers_settings_are_blamed_only_for_a_first_request() {
    let error = WcError { status: WcStatus::RemoteInvalidRequest, vendor_code: 0 }.explain("read", 0);
    let advice = |completed, losses| {
        error.clone().weigh(model::error::Evidence { path_advice: Words::default(), completed, losses }).to_string()
    };
    assert!(advice(0, "").contains("does not allow this verb"));
    let lossy = advice(731, "rcvd_seq_err 9");
    assert!(
        lossy.contains("after 731 messages") && lossy.contains("rcvd_seq_err 9") && !lossy.contains("allow"),
        "{lossy}"
    );
    assert!(advice(731, "").contains("dmesg"));
}

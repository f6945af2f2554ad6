//! Why a work request failed, and what to do about it.

use model::error::{Error, failed};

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
    fn diagnosis(self) -> (&'static str, &'static str) {
        match self {
            Self::LocalLength => (
                "local length error",
                "a message was larger than its receive buffer or than the port allows; lower --size",
            ),
            Self::LocalOperation => (
                "local queue pair operation error",
                "the device rejected the request's form; try --inline 0, and look in dmesg",
            ),
            Self::LocalProtection => (
                "local protection error",
                "the device could not reach a registered buffer; check the IOMMU's settings, and look in dmesg",
            ),
            Self::Flushed => ("work request flushed", "the queue pair had already failed; look in dmesg"),
            Self::BadResponse => {
                ("bad response", "the peer's device answered out of protocol; compare the firmware of both ends")
            }
            Self::RemoteInvalidRequest => (
                "remote invalid request",
                "the peer's queue pair does not allow this verb or size; compare both ends with `rdmabench devices`",
            ),
            Self::RemoteAccess => (
                "remote access error",
                "the peer's memory is no longer registered for this access; look at the peer's message",
            ),
            Self::RemoteOperation => (
                "remote operation error",
                "the peer's device could not carry out the request; look in the peer's dmesg",
            ),
            Self::RetryExceeded => {
                ("transport retry counter exceeded", "packets or their acknowledgements do not get through")
            }
            Self::ReceiverNotReady => (
                "receiver-not-ready retries exceeded",
                "the peer had no receive posted; raise --recv-depth or lower --depth",
            ),
            Self::Fatal => ("fatal device error", "the device has failed; look in dmesg, and reload its driver"),
            Self::Other(_) => ("an uncommon error", "look the status up in ibv_poll_cq(3), and look in dmesg"),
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
            WcStatus::Flushed | WcStatus::RetryExceeded => failed!("{fact}: {remedy}").blaming_the_path(),
            WcStatus::RemoteInvalidRequest
            | WcStatus::BadResponse
            | WcStatus::LocalLength
            | WcStatus::LocalOperation => failed!("{fact}").blaming_settings(remedy),
            _ => failed!("{fact}: {remedy}"),
        }
    }
}

#[test]
fn the_peers_settings_are_blamed_only_for_a_first_request() {
    let error = WcError { status: WcStatus::RemoteInvalidRequest, vendor_code: 0 }.explain("read", 0);
    let advice = |completed, losses| {
        error.clone().weigh(model::error::Evidence { path_advice: "", completed, losses }).to_string()
    };
    assert!(advice(0, "").contains("does not allow this verb"));
    let lossy = advice(731, "rcvd_seq_err 9");
    assert!(
        lossy.contains("after 731 messages") && lossy.contains("rcvd_seq_err 9") && !lossy.contains("allow"),
        "{lossy}"
    );
    assert!(advice(731, "").contains("dmesg"));
}

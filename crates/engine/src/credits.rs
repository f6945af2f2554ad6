//! Keeping a sender within its peer's receives, on iWARP. There a send that finds no receive ends the
//! connection, where InfiniBand and RoCE would try again.
//!
//! For each queue pair the receiver writes one byte to the sender: how many grants of receives it has
//! posted anew, modulo 256. One byte cannot be seen half written.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use device::memory::HostView;
use device::{DataPath, MemoryRegion, RemoteBuffer, SendWr, WorkCompletion};
use model::error::{Result, failed};
use model::hardware::Opcode;

/// The values of a count. A receiver's region holds each, and sends it from there.
pub const CREDIT_VALUES: usize = 256;
pub const CREDIT_QUEUE_DEPTH: u32 = 64;

/// The sender's side. Its region has a byte for each queue pair.
pub struct CreditReader {
    view: HostView,
    receives_per_grant: u64,
    /// For each queue pair, the last count seen, and the messages that may be sent in all.
    seen: Box<[(u8, u64)]>,
    _region: MemoryRegion,
}

impl CreditReader {
    pub fn new(region: MemoryRegion, qps: usize, recv_depth: u32, receives_per_grant: u32) -> Result<Self> {
        Ok(Self {
            view: region.buffer().require_host_view()?,
            receives_per_grant: receives_per_grant.into(),
            seen: vec![(0, recv_depth.into()); qps].into(),
            _region: region,
        })
    }

    #[inline]
    pub(super) fn granted(&mut self, qp: usize) -> u64 {
        let count = self.view.byte(qp).load(Ordering::Acquire);
        let (seen, granted) = &mut self.seen[qp];
        *granted += u64::from(count.wrapping_sub(std::mem::replace(seen, count))) * self.receives_per_grant;
        *granted
    }
}

/// The receiver's side, on a connected queue pair of its own.
pub struct CreditWriter<P: DataPath> {
    path: P,
    request: [P::SendWr; 1],
    values: MemoryRegion,
    remote: RemoteBuffer,
    receives_per_grant: usize,
    /// For each queue pair, the count, and the receives that have been posted since it last rose.
    counts: Box<[(u8, usize)]>,
    in_flight: u32,
    timeout: Duration,
}

impl<P: DataPath> CreditWriter<P> {
    /// `remote` is the sender's region.
    pub fn new(
        path: P,
        values: MemoryRegion,
        remote: RemoteBuffer,
        receives_per_grant: u32,
        timeout: Duration,
    ) -> Result<Self> {
        values.buffer().write(0, &Vec::from_iter(0..=u8::MAX))?;
        let mut request = [path.new_send_wr(Opcode::Write)];
        request[0].set_id(0, true);
        let counts = vec![(0, 0); remote.size()].into();
        Ok(Self {
            path,
            request,
            values,
            remote,
            receives_per_grant: receives_per_grant as usize,
            counts,
            in_flight: 0,
            timeout,
        })
    }

    #[inline(never)]
    pub(super) fn count_receives(&mut self, qp: usize, receives: usize) -> Result<()> {
        let (count, ungranted) = &mut self.counts[qp];
        let before = *count;
        *ungranted += receives;
        while *ungranted >= self.receives_per_grant {
            *ungranted -= self.receives_per_grant;
            *count = count.wrapping_add(1);
        }
        if *count == before {
            return Ok(());
        }
        self.request[0].set_local(self.values.local().part(usize::from(*count), 1), None);
        self.request[0].set_remote(self.remote.part(qp, 1));
        self.make_room()?;
        self.in_flight += 1;
        self.path.post_send(0, &mut self.request)
    }

    fn make_room(&mut self) -> Result<()> {
        let mut completions = [P::Completion::default(); 16];
        let started = Instant::now();
        while self.in_flight == CREDIT_QUEUE_DEPTH {
            let found = self.path.poll_send_cq(&mut completions)?;
            if let Some(failure) = completions[..found].iter().find_map(WorkCompletion::error) {
                return Err(failure.explain("write of credits", 0));
            } else if found == 0 && started.elapsed() > self.timeout {
                return Err(failed!("the receiver's credits do not reach the sender").blaming_the_path());
            }
            self.in_flight -= found as u32;
        }
        Ok(())
    }
}

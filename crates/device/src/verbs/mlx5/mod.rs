//! `--api mlx5`: WQEs written and CQEs read directly. The provider only creates and connects the queues.

mod barrier;
mod block_burst;
mod copies;
mod cq;
mod image;
mod library;
mod mixed_burst;
mod poll;
mod rq;
mod sq;
#[cfg(test)]
mod tests;
mod wqe;

use std::net::IpAddr;
use std::time::Duration;

use self::cq::Cq;
use self::image::Image;
pub(super) use self::library::{DATA_DIRECT, DC_KEY, DcInitiator, Mlx5Library, RegDataDirect, SetDcAddress};
use self::poll::{QpnTable, poll_receives, poll_sends};
use self::rq::{Mlx5RecvWr, Rq};
use self::sq::{AddressVector, Doorbell, Mlx5SendQueue, Sq};
use self::wqe::{Mlx5SendWr, pair};
use super::VerbsDevice;
use super::completion::VerbsCompletion;
use super::context::Context;
use super::cq::{CompletionQueues, poll_in_turn};
use super::destination::Destination;

use super::qp_set::{QpSet, QpStyle};
use crate::{
    AccessFlags, CmAddress, CmListening, Connector, Copies, DataPath, Deadline, Groups, QpAddress, QpPath, QpSpec,
    Series, SlotCycle, WcError,
};
use model::error::{Error, Result, failed, unsupported};
use model::hardware::{Footprint, Opcode, Transport};

/// In a datagram's remote QPN: the address vector has its full 48 bytes.
const EXTENDED_VECTOR: u32 = 1 << 31;

/// With either of these set, the provider makes queues whose WQEs need a checksum.
const SIGNATURE_SWITCHES: [&str; 2] = ["MLX5_QP_SIGNATURE", "MLX5_SRQ_SIGNATURE"];

pub(super) fn is_usable(context: &Context) -> bool {
    barrier::ARE_KNOWN
        && context.mlx5.is_some()
        && SIGNATURE_SWITCHES.iter().all(|name| std::env::var_os(name).is_none())
}

/// Whether functions that are compiled for AVX and MOVBE may be called. They copy a block in half the instructions.
#[inline(always)]
fn has_wide_stores() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("avx") && std::arch::is_x86_feature_detected!("movbe");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Each queue here is a view of one that `set` owns.
pub struct Mlx5DataPath {
    sqs: Box<[Sq]>,
    /// One for each queue pair, or the one that they share.
    rqs: Box<[Rq]>,
    send_cqs: Box<[Cq]>,
    recv_cqs: Box<[Cq]>,
    last_send_cq: usize,
    last_recv_cq: usize,
    doorbell: Doorbell,
    qpns: QpnTable,
    library: Mlx5Library,
    set: QpSet,
}

// SAFETY: the pointers are to queues that `set` owns, in a thread domain of their own, and are used through `&mut`.
unsafe impl Send for Mlx5DataPath {}

fn unknown_layout() -> Error {
    unsupported!("this version of libmlx5 lays its queues out in a way that --api mlx5 does not know; use --api wr")
}

#[cold]
fn unexpected_cqe() -> Error {
    failed!("the card wrote a completion that --api mlx5 cannot match to a request; use --api wr, and report this")
}

impl DataPath for Mlx5DataPath {
    type Device = VerbsDevice;
    type SendQueue<'a> = Mlx5SendQueue<'a>;
    type SendWr = Mlx5SendWr;
    type RecvWr = Mlx5RecvWr;
    type Completion = VerbsCompletion;

    fn create(device: &VerbsDevice, spec: &QpSpec) -> Result<Self> {
        let context = &device.pd.context;
        // Without a thread domain, other threads would ring the same register.
        let (Some(library), true) = (context.mlx5, is_usable(context) && spec.thread_domain) else {
            return Err(unsupported!("--api mlx5 needs an mlx5 device and a thread domain"));
        };
        // A reset would make such a queue pair anew, and free the rings that this points to.
        if device.endpoint.port.limits.provider.rigid_qps {
            return Err(unknown_layout());
        }
        if !Transport::CLASSIC.contains(&spec.transport) {
            return Err(unsupported!("--api mlx5 has no {} transport; use --api wr", spec.transport));
        }
        let set = QpSet::create(device, spec, QpStyle::WithSendOps)?;
        let qpns: Vec<_> = set.qps.iter().map(|qp| qp.address().qpn).collect();
        // SAFETY, for each call below: the set keeps the object, which the library made. The views are kept
        // beside the set, which nothing else posts to or polls.
        let layouts = set.qps.iter().map(|qp| unsafe { library.qp(qp.raw()) }).collect::<Result<Vec<_>>>()?;
        let rqs: Option<_> = match &set.srq {
            Some(srq) => unsafe { Rq::shared(&library.srq(srq.raw())?, device.pd.id) }.map(|rq| [rq].into()),
            None => layouts.iter().map(|layout| unsafe { Rq::of_qp(layout, device.pd.id) }).collect(),
        };
        let open_cqs = |cqs: &CompletionQueues| -> Result<_> {
            cqs.all().map(|cq| unsafe { Cq::new(cq, &library.cq(cq)?) }.ok_or_else(unknown_layout)).collect()
        };
        let sqs: Option<_> =
            layouts.iter().zip(&qpns).map(|(layout, qpn)| unsafe { Sq::new(layout, *qpn, spec) }).collect();
        let first = layouts.first().filter(|first| layouts.iter().all(|layout| layout.bf.reg == first.bf.reg));
        Ok(Self {
            sqs: sqs.ok_or_else(unknown_layout)?,
            rqs: rqs.ok_or_else(unknown_layout)?,
            send_cqs: open_cqs(&set.send_cqs)?,
            recv_cqs: open_cqs(&set.recv_cqs)?,
            last_send_cq: 0,
            last_recv_cq: 0,
            doorbell: unsafe { Doorbell::new(first.ok_or_else(unknown_layout)?) },
            qpns: QpnTable::new(&qpns),
            library,
            set,
        })
    }

    fn connector(&mut self) -> &mut dyn Connector {
        self
    }

    fn new_send_wr(&self, op: Opcode) -> Mlx5SendWr {
        Mlx5SendWr::new(op, self.set.spec.sges, self.set.spec.transport == Transport::Ud)
    }

    fn new_copies(&self, qp: usize, wr: Mlx5SendWr, slots: SlotCycle) -> Option<Copies<Mlx5SendWr>> {
        Some(Copies { prepared: Image::new(self.sqs.get(qp)?, &wr, &slots)?, wr, slots })
    }

    #[inline(always)]
    fn send_queue(&mut self, qp: usize) -> Result<Mlx5SendQueue<'_>> {
        Ok(Mlx5SendQueue { qp, sq: &mut self.sqs[qp], doorbell: &mut self.doorbell })
    }

    #[inline(always)]
    fn post_recv(&mut self, qp: usize, list: &mut [Mlx5RecvWr]) -> Result<()> {
        self.rqs[qp].post::<false>(qp, list)
    }

    #[inline(always)]
    fn post_recv_singly(&mut self, qp: usize, wrs: &mut [Mlx5RecvWr]) -> Result<()> {
        self.rqs[qp].post::<true>(qp, wrs)
    }

    #[inline(never)]
    fn poll_send_cq(&mut self, completions: &mut [VerbsCompletion]) -> Result<usize> {
        let Self { send_cqs, last_send_cq, sqs, qpns, .. } = self;
        poll_in_turn(
            send_cqs,
            last_send_cq,
            #[inline(always)]
            move |cq| poll_sends(cq, sqs, qpns, completions),
        )
        .try_into()
        .map_err(|_| unexpected_cqe())
    }

    #[inline(always)]
    fn take_send_series(&mut self, most: usize) -> Series {
        let [cq] = &mut *self.send_cqs else { return Series::NeedsPoll };
        poll::take_series(cq, &mut self.sqs, &self.qpns, most)
    }

    #[inline(always)]
    fn poll_one_receive(&mut self) -> Result<Option<Result<u64, WcError>>> {
        if let ([cq], [rq]) = (&mut *self.recv_cqs, &mut *self.rqs) {
            if let Some(id) = poll::take_receive(cq, rq) {
                return Ok(Some(Ok(id)));
            } else if cq.is_empty() {
                return Ok(None);
            }
        }
        self.poll_any_receive()
    }

    #[inline(always)]
    fn poll_one_send(&mut self) -> Result<Option<Result<u64, WcError>>> {
        if let ([cq], [sq]) = (&mut *self.send_cqs, &mut *self.sqs) {
            if let Some(id) = poll::take_request(cq, sq) {
                return Ok(Some(Ok(id)));
            } else if cq.is_empty() {
                return Ok(None);
            }
        }
        self.poll_any_send()
    }

    #[inline(always)]
    fn poll_recv_cq(&mut self, completions: &mut [VerbsCompletion]) -> Result<usize> {
        let Self { recv_cqs, last_recv_cq, rqs, qpns, set, .. } = self;
        let has_details = set.spec.inspects_receives | set.spec.timestamps;
        poll_in_turn(
            recv_cqs,
            last_recv_cq,
            #[inline(always)]
            move |cq| poll_receives(cq, rqs, qpns, has_details, completions),
        )
        .try_into()
        .map_err(|_| unexpected_cqe())
    }

    fn request_event(&mut self, solicited_only: bool) -> Result<()> {
        self.send_cqs.iter_mut().chain(&mut self.recv_cqs).for_each(|cq| cq.arm(solicited_only));
        Ok(())
    }

    fn await_event(&mut self, timeout: Duration) -> Result<bool> {
        let raised = self.set.await_event(timeout)?;
        let cqs = self.send_cqs.iter_mut().chain(&mut self.recv_cqs);
        cqs.filter(|cq| Some(cq.raw) == raised).for_each(|cq| cq.events = cq.events.wrapping_add(1));
        Ok(raised.is_some())
    }
}

impl Mlx5DataPath {
    #[inline(never)]
    fn poll_any_send(&mut self) -> Result<Option<Result<u64, WcError>>> {
        crate::data_path::outcome_of(|found| self.poll_send_cq(found))
    }

    #[inline(never)]
    fn poll_any_receive(&mut self) -> Result<Option<Result<u64, WcError>>> {
        crate::data_path::outcome_of(|found| self.poll_recv_cq(found))
    }

    fn copy_address_vector(&mut self, qp: usize) -> Result<()> {
        if let Some(Destination::Datagram(destination)) = &self.set.qps[qp].destination {
            // SAFETY: the set keeps the address handle, and that has its vector.
            let mut vector =
                unsafe { self.library.ah(destination.ah.raw())?.av.cast::<AddressVector>().read_unaligned() };
            let [key, qpn] = &mut vector[0];
            *key = pair(destination.qkey, u64::from_be(*key) as u32);
            *qpn = pair(destination.qpn | EXTENDED_VECTOR, u64::from_be(*qpn) as u32);
            self.sqs[qp].address_vector = Some(vector);
        }
        Ok(())
    }
}

impl Connector for Mlx5DataPath {
    fn address(&self, qp: usize) -> QpAddress {
        self.set.address(qp)
    }

    fn connect(&mut self, qp: usize, path: &QpPath, remote: &QpAddress) -> Result<()> {
        self.set.connect(qp, path, remote)?;
        self.copy_address_vector(qp)
    }

    fn connect_multicast(&mut self, qp: usize, path: &QpPath, groups: Groups, deadline: &Deadline) -> Result<()> {
        self.set.connect_multicast(qp, path, groups, deadline)?;
        self.copy_address_vector(qp)
    }

    fn footprint(&self) -> Option<Footprint> {
        self.set.footprint()
    }

    /// The provider leaves the CQEs of a queue that is read directly, so they are discarded here.
    fn reset(&mut self, qp: usize) -> Result<()> {
        self.set.reset(qp)?;
        let qpn = self.address(qp).qpn;
        let rq = &mut self.rqs[if self.set.spec.srq { 0 } else { qp }];
        self.send_cqs.iter_mut().for_each(|cq| cq.discard(qpn, |_| ()));
        self.recv_cqs.iter_mut().for_each(|cq| cq.discard(qpn, |cqe| _ = rq.complete(cqe.wqe_index())));
        rq.reset();
        self.sqs[qp].reset();
        Ok(())
    }

    fn set_access(&mut self, qp: usize, access: AccessFlags) -> Result<()> {
        self.set.set_access(qp, access)
    }

    fn cm_listen(&mut self, listening: CmListening, path: &QpPath) -> Result<CmAddress> {
        self.set.cm_listen(listening, path)
    }

    fn lands_writes_in_order(&self, qp: usize) -> bool {
        self.set.lands_writes_in_order(qp)
    }

    fn cm_connect(&mut self, qp: usize, from: IpAddr, to: &CmAddress, path: &QpPath, by: &Deadline) -> Result<QpPath> {
        self.set.cm_connect(qp, from, to, path, by)
    }

    fn cm_accept(&mut self, qp: usize, path: &QpPath, deadline: &Deadline) -> Result<QpPath> {
        self.set.cm_accept(qp, path, deadline)
    }
}

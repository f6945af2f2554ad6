//! A server's part in a quorum: it lends its logs, sleeps, and then checks what is in them.

use super::stage::Stage;
use crate::device::{AccessFlags, Device, MemoryRegion, Opcode};
use crate::engine::{SlotBuffer, SlotLayout, Verifier};
use crate::error::{Result, require};
use crate::plan::Case;
use crate::report::Outcome;
use crate::scenario::End;

const MOST_REPLICAS: usize = 64;

pub fn follow<D: Device>(end: &End, device: &D, case: &Case, layout: SlotLayout) -> Result<Outcome> {
    let control = end.control();
    let params = &case.params;
    let count = control.receive::<usize>()?;
    let granted = AccessFlags::for_ops([params.traffic.op]);
    let mut verifier = Verifier::new(true);
    let lend = || {
        require!((1..=MOST_REPLICAS).contains(&count), "a server holds from 1 to {MOST_REPLICAS} replicas");
        let stage = Stage::new(end, device, case, layout.bytes(count) as u64)?;
        let logs = (0..count).map(|_| stage.region(layout.bytes(1), granted)).collect::<Result<Vec<_>>>()?;
        logs.iter()
            .filter(|_| params.run.verify && params.traffic.op == Opcode::Read)
            .for_each(|log| SlotBuffer::new(log, layout).offer(1, &verifier));
        Ok((stage, logs))
    };
    let ((stage, logs), _) =
        control.exchange_part(lend(), |(_, logs)| logs.iter().map(MemoryRegion::remote).collect::<Vec<_>>())?;
    let mut queues = device.create_queues(&stage.queues_spec(count, 1, 0, granted))?;
    control.guard(|| {
        let joined = stage.join(end.peer(), &mut queues, 0..count)?;
        let opening = stage.open();
        // For each replica that the leader has not given up on, the rounds that it took.
        let rounds: Vec<Option<u64>> = control.await_end()?;
        for (log, rounds) in logs.iter().zip(rounds).filter(|_| params.run.verify) {
            SlotBuffer::new(log, layout).check_remains(params.traffic.op, 0, rounds.unwrap_or(0), &mut verifier);
        }
        let account = stage.account(&opening, verifier.verification.clone(), ());
        control.send(&account)?;
        Ok(stage.outcome(&joined, &[account]))
    })
}

//! The rules. Each returns an error at the first thing that is wrong.

use std::time::{Duration, Instant};

use model::error::Result;
use model::hardware::{Opcode, Transport};

use super::pair::*;
use crate::*;

pub fn writes_and_reads_move_exactly_their_bytes<P: DataPath>(
    subject: &Subject<P>,
    kind: MemoryKind,
    most_sges: u32,
) -> Result<()> {
    let device = &subject.device.with_new_pd()?;
    for sges in 1..=most_sges {
        let mut pair = Pair::<P>::new(device, &QpSpec { sges, ..subject.spec(Transport::Rc) }, kind, ALL)?;
        ensure_eq!(pair.run(Opcode::Write, 3001, |_| ())?, None);
        ensure_eq!((pair.far.bytes(0, 3001)?, pair.far.bytes(3001, 1)?), (pair.near.bytes(0, 3001)?, vec![0]));
        ensure_eq!(pair.run(Opcode::Read, 3002, |_| ())?, None);
        ensure_eq!(pair.near.bytes(0, 3002)?, pair.far.bytes(0, 3002)?);
        ensure_eq!(pair.run(Opcode::Write, 0, |_| ())?, None);
    }
    Ok(())
}

pub fn inline_data_arrives<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    let local = pair.near.memory.local().part(100, INLINE_BYTES);
    let view = pair.near.memory.buffer().require_host_view()?;
    ensure_eq!(pair.run(Opcode::Write, INLINE_BYTES, |wr| wr.set_local(local, Some(&view)))?, None);
    ensure_eq!(pair.far.bytes(0, INLINE_BYTES)?, pair.near.bytes(100, INLINE_BYTES)?);
    Ok(())
}

pub fn receives_tell_length_and_immediate<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    for (transport, op, header) in [
        (Transport::Rc, Opcode::SendImm, 0),
        (Transport::Uc, Opcode::WriteImm, 0),
        (Transport::Ud, Opcode::SendImm, GRH_BYTES),
    ] {
        let mut pair = Pair::<P>::new(&subject.device, &subject.spec(transport), HOST, ALL)?;
        pair.post_recv(LEN)?;
        ensure_eq!(pair.run(op, 100, |wr| wr.set_immediate(0x0102_0304))?, None);
        let arrival = pair.far.received()?;
        ensure_eq!((arrival.id(), arrival.byte_len(), arrival.immediate()), (77, header + 100, Some(0x0102_0304)));
        ensure_eq!(pair.far.bytes(header, 100)?, pair.near.bytes(0, 100)?);
    }
    Ok(())
}

pub fn atomics_return_the_old_value<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    for (op, operands, old, new) in
        [(Opcode::FetchAdd, (5, 0), 0u64, 5u64), (Opcode::CmpSwap, (4, 9), 5, 5), (Opcode::CmpSwap, (5, 9), 5, 9)]
    {
        ensure_eq!(pair.run(op, 8, |wr| wr.set_operands(operands.0, operands.1))?, None);
        ensure_eq!(
            (pair.near.bytes(0, 8)?, pair.far.bytes(0, 8)?),
            (old.to_ne_bytes().into(), new.to_ne_bytes().into())
        );
    }
    Ok(())
}

pub fn a_list_posts_just_its_own_requests_and_only_signaled_ones_complete<P: DataPath>(
    subject: &Subject<P>,
) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    let mut list = [(1, true), (2, false), (3, true)].map(|(len, signaled)| pair.wr(Opcode::Write, len, signaled));
    pair.near.path.post_send(0, &mut list)?;
    ensure_eq!([pair.near.sent()?.id(), pair.near.sent()?.id()], [1, 3]);
    // Its place in the first list is forgotten.
    pair.near.path.post_send(0, &mut list[..1])?;
    ensure_eq!(pair.near.sent()?.id(), 1);
    ensure_eq!(pair.run(Opcode::Write, 4, |_| ())?, None);
    ensure_eq!(pair.near.path.poll_send_cq(&mut [Default::default()])?, 0);
    Ok(())
}

pub fn a_request_moves_through_its_slots<P: DataPath>(subject: &Subject<P>, most_sges: u32) -> Result<()> {
    const NEAR: usize = 64;
    // Three of these outgrow the nearest cache, so each has inline bytes of its own.
    const FAR: usize = 2008;
    for (op, sges, is_inline, stride) in [
        (Opcode::Write, most_sges, false, NEAR),
        (Opcode::Write, 1, true, NEAR),
        (Opcode::Write, 1, true, FAR),
        (Opcode::FetchAdd, 1, false, NEAR),
    ] {
        let mut pair = Pair::<P>::new(&subject.device, &QpSpec { sges, ..subject.base.clone() }, HOST, ALL)?;
        let memory = pair.near.memory.local();
        let mut list = [pair.wr(op, 8, true)];
        list[0].set_local(memory.part(0, 8), pair.near.inline_source(is_inline));
        if op.is_atomic() {
            list[0].set_operands(7, 0);
        }
        let mut elsewhere = SlotCycle::over(memory.part(stride, 3 * stride), stride);
        ensure!(!list[0].move_to_next_slot(&mut elsewhere), "{op} left its memory");
        let mut slots = SlotCycle::over(memory.part(0, 3 * stride), stride);
        for start in [0, 1, 2, 0, 1].map(|slot| slot * stride) {
            pair.far.memory.buffer().clear(0, LEN)?;
            ensure!(list[0].move_to_next_slot(&mut slots));
            pair.near.path.post_send(0, &mut list)?;
            ensure_eq!(pair.near.sent()?.error(), None);
            let mut expected = vec![0; LEN];
            if op.is_atomic() {
                ensure_eq!(pair.near.bytes(start, 8)?, [0; 8], "the fetched value at {start}");
                expected[start..start + 8].copy_from_slice(&7u64.to_ne_bytes());
            } else {
                expected[start..start + 8]
                    .copy_from_slice(&pair.near.bytes(if is_inline && stride == NEAR { 0 } else { start }, 8)?);
            }
            ensure!(pair.far.bytes(0, LEN)? == expected, "{op} at {start} with {sges} SGEs");
        }
    }
    Ok(())
}

pub fn keys_bounds_and_access_are_checked_and_errors_flush<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    type Spoil = fn(RemoteBuffer) -> RemoteBuffer;
    let wrong_key: Spoil = |remote| RemoteBuffer { key: Rkey(remote.key.0 ^ 0x1_0001), ..remote };
    let past_the_end: Spoil = |remote| RemoteBuffer { address: remote.address + LEN as u64 - 7, ..remote };
    for (access, spoil) in [(ALL, wrong_key), (ALL, past_the_end), (AccessFlags::READ, |remote| remote)] {
        let mut pair = Pair::<P>::new(&subject.device, &subject.spec(Transport::Rc), HOST, access)?;
        let target = spoil(pair.far.memory.remote());
        ensure_eq!(pair.run(Opcode::Write, 8, |wr| wr.set_remote(target))?, Some(WcStatus::RemoteAccess));
        ensure_eq!(pair.run(Opcode::Read, 8, |_| ())?, Some(WcStatus::Flushed));
        ensure_eq!(pair.far.bytes(0, LEN)?, vec![0; LEN]);
    }
    Ok(())
}

pub fn memory_that_has_gone_is_an_error_and_no_crash<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    let stale = subject.device.new_region(HOST, LEN, AccessFlags::LOCAL)?.local().part(0, 8);
    let status = pair.run(Opcode::Write, 8, |wr| wr.set_local(stale, None))?;
    // rxe flushes the request that failed along with those behind it.
    ensure!(matches!(status, Some(WcStatus::LocalProtection | WcStatus::Flushed)), "{status:?}");
    ensure_eq!(pair.far.bytes(0, 8)?, [0; 8]);
    Ok(())
}

/// Its address may be unmapped by now, and a small message would be copied there without a look at the key.
pub fn a_receive_into_another_domain_is_refused<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    for srq in [false, true] {
        let mut pair = Pair::<P>::new(&subject.device, &QpSpec { srq, ..subject.spec(Transport::Rc) }, HOST, ALL)?;
        let foreign = subject.device.with_new_pd()?.new_region(HOST, LEN, AccessFlags::LOCAL)?.local();
        let mut list = [P::RecvWr::default()];
        list[0].set(1, foreign);
        ensure!(pair.far.path.post_recv(0, &mut list).is_err());
        pair.post_recv(8)?;
        ensure_eq!(pair.run(Opcode::Send, 8, |_| ())?, None);
        ensure_eq!(pair.far.received()?.id(), 77);
    }
    Ok(())
}

pub fn a_revoked_qp_refuses_and_restarts<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    pair.far.path.connector().set_access(0, AccessFlags::READ)?;
    let status = pair.run(Opcode::Write, 8, |_| ())?;
    ensure!(matches!(status, Some(WcStatus::RemoteInvalidRequest | WcStatus::RemoteAccess)), "{status:?}");
    pair.restart()?;
    ensure_eq!(pair.run(Opcode::Write, 8, |_| ())?, None);
    Ok(())
}

pub fn only_a_solicited_message_raises_a_solicited_event<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    pair.far.path.request_event(true)?;
    for (solicited, timeout) in [(false, Duration::from_millis(100)), (true, TIMEOUT)] {
        pair.post_recv(0)?;
        ensure_eq!(pair.run(Opcode::WriteImm, 0, |wr| wr.set_solicited(solicited))?, None);
        ensure_eq!(pair.far.path.await_event(timeout)?, solicited);
    }
    Ok(())
}

pub fn an_inline_request_keeps_its_memory<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    // shm reads inline data through its key, where a provider goes by the address.
    if subject.device.endpoint().port.is_simulated() {
        return Ok(());
    }
    let mut pair = Pair::<P>::rc(subject)?;
    let mut wr = pair.wr(Opcode::Write, 8, true);
    let region = subject.device.new_region(HOST, LEN, AccessFlags::LOCAL)?;
    region.buffer().write(0, b"outlives")?;
    wr.set_local(region.local().part(0, 8), region.buffer().host_view());
    drop(region);
    pair.near.path.post_send(0, &mut [wr])?;
    ensure_eq!((pair.near.sent()?.error(), pair.far.bytes(0, 8)?), (None, b"outlives".into()));
    Ok(())
}

pub fn a_small_send_lands_in_its_receive_and_a_large_one_fails_there<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    for srq in [false, true] {
        let mut pair = Pair::<P>::new(&subject.device, &QpSpec { srq, ..subject.spec(Transport::Rc) }, HOST, ALL)?;
        // Often enough to take the receive queue around.
        for len in 1..=40 {
            pair.post_recv(len)?;
            ensure_eq!(pair.run(Opcode::Send, len, |_| ())?, None);
            let arrival = pair.far.received()?;
            ensure_eq!((arrival.error(), arrival.byte_len(), arrival.immediate()), (None, len, None));
            ensure_eq!(pair.far.bytes(0, len + 1)?, [pair.near.bytes(0, len)?, vec![0]].concat());
        }
        pair.post_recv(100)?;
        ensure!(pair.run(Opcode::Send, 101, |_| ())?.is_some());
        ensure!(pair.far.received()?.error().is_some());
    }
    Ok(())
}

pub fn a_poll_for_one_gives_its_id_or_its_error<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::new(&subject.device, &subject.base, HOST, AccessFlags::READ)?;
    for (op, len) in (1..20).map(|len| (Opcode::Read, len)).chain([(Opcode::Write, 8)]) {
        ensure!(pair.near.path.poll_one_send()?.is_none());
        let mut list = [pair.wr(op, len, true)];
        pair.near.path.post_send(0, &mut list)?;
        let deadline = Instant::now() + TIMEOUT;
        let outcome = loop {
            match pair.near.path.poll_one_send()? {
                Some(outcome) => break outcome.map_err(|error| error.status),
                None => ensure!(Instant::now() < deadline, "no completion came"),
            }
            std::thread::yield_now();
        };
        ensure_eq!(outcome, if op == Opcode::Read { Ok(len as u64) } else { Err(WcStatus::RemoteAccess) });
    }
    Ok(())
}

pub fn an_unsignaled_request_completes_if_it_fails<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::new(&subject.device, &subject.base, HOST, AccessFlags::READ)?;
    let mut list = [pair.wr(Opcode::Write, 8, false)];
    pair.near.path.post_send(0, &mut list)?;
    let completion = pair.near.sent()?;
    ensure_eq!((completion.id(), completion.error().map(|error| error.status)), (8, Some(WcStatus::RemoteAccess)));
    Ok(())
}

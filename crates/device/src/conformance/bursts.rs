//! The rules for posting many requests in one go, which a data path may decline to do.

use model::error::{Result, failed};
use model::hardware::Opcode;

use super::pair::*;
use crate::*;

const STRIDE: usize = 64;

fn copies_of<P: DataPath>(pair: &Pair<P>, wr: P::SendWr) -> Result<Copies<P::SendWr>> {
    pair.near.path.new_copies(0, wr, SlotCycle::FIXED).ok_or_else(|| failed!("a request refuses to stay in its slot"))
}

/// Says whether the data path has posted them.
fn post_copies<P: DataPath>(
    pair: &mut Pair<P>,
    copies: &mut Copies<P::SendWr>,
    cadence: &Cadence,
    count: u64,
) -> Result<bool> {
    let (first, end) = (cadence.posted.get(), cadence.posted.get() + count);
    if let Some(burst) = cadence.burst(end) {
        pair.near.path.send_queue(0)?.post_copies(copies, burst)?;
    }
    ensure!([first, end].contains(&cadence.posted.get()), "a burst of {count} posted {}", cadence.posted.get() - first);
    Ok(cadence.posted.get() == end)
}

/// Three slots do not divide a send queue, four do, and 32 outnumber its places. All go around it several times.
pub fn copies_are_signaled_in_their_cadence_and_move_through_their_slots<P: DataPath>(
    subject: &Subject<P>,
) -> Result<()> {
    for (op, is_inline, slot_count, list, every, count) in [
        (Opcode::Write, false, 3, 1, 2, 2),
        (Opcode::Write, false, 4, 1, 4, 4),
        (Opcode::Read, false, 3, 2, 2, 2),
        (Opcode::Write, false, 32, 4, 2, 4),
        (Opcode::Write, false, 5, 2, 4, 4),
        (Opcode::Write, true, 5, 2, 1, 4),
        (Opcode::Write, true, 3, 1, 1, 1),
        (Opcode::Read, false, 5, 1, 1, 1),
    ] {
        let mut pair = Pair::<P>::rc(subject)?;
        let pattern = pair.near.bytes(0, LEN)?;
        pair.far.memory.buffer().write(0, &pattern)?;
        let mut wr = pair.wr(op, 30, false);
        wr.set_local(pair.near.memory.local().part(0, 30), pair.near.inline_source(is_inline));
        let slots = SlotCycle::over(pair.near.memory.local().part(0, slot_count * STRIDE), STRIDE);
        let (Some(mut copies), cadence) = (pair.near.path.new_copies(0, wr, slots), Cadence::new(0, list, every))
        else {
            continue;
        };
        for first in (0..80).step_by(count as usize) {
            let destination = if op == Opcode::Read { &pair.near } else { &pair.far }.memory.buffer().clone();
            destination.clear(0, LEN)?;
            if !post_copies(&mut pair, &mut copies, &cadence, count)? {
                break;
            }
            for number in (first + u64::from(every) - 1..first + count).step_by(every as usize) {
                let completion = pair.near.sent()?;
                ensure_eq!((completion.id(), completion.error()), (cadence.id_of(number), None));
            }
            let mut expected = vec![0; LEN];
            for start in (first..first + count).map(|number| number as usize % slot_count * STRIDE) {
                expected[start..start + 30].copy_from_slice(&pattern[if is_inline { 0 } else { start }..][..30]);
            }
            let landed = if op == Opcode::Read { &pair.near } else { &pair.far }.bytes(0, LEN)?;
            ensure!(landed == expected, "{op} {first} in lists of {list} through {slot_count} slots moved other bytes");
        }
        ensure_eq!(pair.run(Opcode::Write, 4, |_| ())?, None);
    }
    Ok(())
}

pub fn copies_of_atomics_keep_their_operands<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    for (op, operands, old, new) in [(Opcode::FetchAdd, (5, 0), 0u64, 5u64), (Opcode::CmpSwap, (5, 9), 5, 9)] {
        let mut wr = pair.wr(op, 8, false);
        wr.set_operands(operands.0, operands.1);
        let slots = SlotCycle::over(pair.near.memory.local().part(0, 2 * STRIDE), STRIDE);
        let Some(mut copies) = pair.near.path.new_copies(0, wr, slots) else { break };
        if !post_copies(&mut pair, &mut copies, &Cadence::new(0, 1, 2), 2)? {
            break;
        }
        ensure_eq!(pair.near.sent()?.error(), None);
        for start in [0, STRIDE] {
            let found = [pair.near.bytes(start, 8)?, pair.far.bytes(start, 8)?];
            ensure_eq!(found, [old.to_ne_bytes(), new.to_ne_bytes()], "{op} at {start}");
        }
    }
    Ok(())
}

/// They go around the queue several times, and now and then another request comes between them.
pub fn a_single_copy_has_the_marker_that_is_there_now<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    for len in [INLINE_BYTES, 1] {
        let mut wr = pair.wr(Opcode::Write, len, false);
        wr.set_local(pair.near.memory.local().part(0, len), pair.near.inline_source(true));
        let mut copies = copies_of(&pair, wr)?;
        for marker in 1..100 {
            pair.near.memory.buffer().write(len - 1, &[marker])?;
            pair.far.memory.buffer().clear(0, LEN)?;
            pair.near.path.send_queue(0)?.post_copy(&mut copies, marker.into(), true)?;
            ensure_eq!(pair.near.sent()?.id(), u64::from(marker));
            ensure_eq!(pair.far.bytes(0, len + 1)?, [pair.near.bytes(0, len)?, vec![0]].concat(), "message {marker}");
            if marker % 40 == 0 {
                ensure_eq!(pair.run(Opcode::Write, 100, |_| ())?, None);
            }
        }
    }
    Ok(())
}

pub fn a_mixed_burst_posts_the_parts_that_it_draws<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    let pattern = pair.near.bytes(0, LEN)?;
    let mut parts =
        [pair.wr(Opcode::Write, 100, false), pair.wr(Opcode::Write, 30, false), pair.wr(Opcode::Write, 500, false)];
    parts[1].set_local(pair.near.memory.local().part(1000, 30), pair.near.inline_source(true));
    let parts = parts.into_iter().map(|wr| copies_of(&pair, wr)).collect::<Result<Vec<_>>>()?;
    let cadence = Cadence::new(0, 2, 2);
    for first in (0..40).step_by(2) {
        pair.far.memory.buffer().clear(0, LEN)?;
        let mut draws = 0..3;
        if let Some(burst) = cadence.burst(first + 2) {
            pair.near.path.send_queue(0)?.post_parts(&parts, |_| draws.next().unwrap_or(2), burst)?;
        }
        ensure_eq!(draws.start as u64, cadence.posted.get() - first);
        if cadence.posted.get() == first {
            break;
        }
        ensure_eq!(pair.near.sent()?.id(), cadence.id_of(first + 1));
        ensure_eq!(pair.far.bytes(0, 101)?, [&pattern[1000..1030], &pattern[30..100], &[0]].concat());
    }
    Ok(())
}

/// The last of the three fails.
pub fn a_poll_for_series_counts_all_and_hides_no_failure<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    let mut list = [10, 11, 12].map(|len| pair.wr(Opcode::Write, len, true));
    list[2].set_remote(RemoteBuffer::new(
        pair.far.memory.remote().address + LEN as u64,
        12,
        pair.far.memory.remote().key.0,
    ));
    pair.near.path.post_send(0, &mut list)?;
    let (mut counted, mut last_good, mut found) = (0, None, [P::Completion::default(); 4]);
    let failed = await_completion(|failed: &mut [P::Completion]| {
        let filled = match pair.near.path.take_send_series(found.len()) {
            Series::Empty => 0,
            Series::NeedsPoll => pair.near.path.poll_send_cq(&mut found)?,
            Series::Good { last_id, completions } => {
                (counted, last_good) = (counted + completions, Some(last_id));
                0
            }
        };
        counted += filled;
        for completion in &found[..filled] {
            if completion.has_failed() {
                failed[0] = *completion;
            } else {
                last_good = Some(completion.id());
            }
        }
        Ok(has_any_failed(&found[..filled]).into())
    })?;
    ensure_eq!((counted, last_good, failed.id()), (3, Some(11), 12));
    Ok(())
}

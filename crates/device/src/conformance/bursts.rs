//! The rules for posting many requests in one go, which a data path may decline to do.

use model::error::Result;
use model::hardware::Opcode;

use super::pair::*;
use crate::*;

/// What a data path leaves of the burst is posted singly.
pub fn a_burst_signals_the_requests_that_it_names<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    for (list_len, is_inline) in [(1, false), (2, false), (1, true), (2, true)] {
        let mut pair = Pair::<P>::rc(subject)?;
        let mut list = [pair.wr(Opcode::Write, 20, true)];
        let view = pair.near.inline_source(is_inline);
        list[0].set_local(pair.near.memory.local().part(0, 20), view);
        let id_of = |number| 100 + number;
        let mut burst =
            Burst { next: 10, end: 14, list_len, next_signaled: 11, signal_every: 2, slots: SlotCycle::FIXED, id_of };
        pair.near.path.send_queue(0)?.post_burst(&list[0], &mut burst)?;
        ensure!([(10, 11), (14, 15)].contains(&(burst.next, burst.next_signaled)));
        for number in burst.next..14 {
            list[0].set_id(id_of(number), number % 2 == 1);
            pair.near.path.post_send(0, &mut list)?;
        }
        ensure_eq!([pair.near.sent()?.id(), pair.near.sent()?.id()], [111, 113]);
        ensure_eq!(pair.far.bytes(0, 21)?, [pair.near.bytes(0, 20)?, vec![0]].concat());
        ensure_eq!(pair.run(Opcode::Write, 4, |_| ())?, None);
    }
    Ok(())
}

/// Three slots do not divide a send queue, and four do. Both go around it several times.
pub fn a_burst_moves_through_its_slots<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    const STRIDE: usize = 64;
    for (op, slot_count, list_len) in
        [(Opcode::Write, 3, 1), (Opcode::Write, 4, 1), (Opcode::Read, 3, 2), (Opcode::Write, 32, 2)]
    {
        let mut pair = Pair::<P>::rc(subject)?;
        let pattern = pair.near.bytes(0, LEN)?;
        pair.far.memory.buffer().write(0, &pattern)?;
        let wr = pair.wr(op, 8, false);
        let mut slots = SlotCycle::over(pair.near.memory.local().part(0, slot_count * STRIDE), STRIDE);
        for next in (0..80).step_by(2) {
            let destination = if op == Opcode::Read { &pair.near } else { &pair.far }.memory.buffer().clone();
            destination.clear(0, LEN)?;
            let mut burst = Burst {
                next,
                end: next + 2,
                list_len,
                next_signaled: next + 1,
                signal_every: 2,
                slots,
                id_of: |id| id,
            };
            pair.near.path.send_queue(0)?.post_burst(&wr, &mut burst)?;
            if burst.next == next {
                ensure_eq!(burst.slots, slots);
                break;
            }
            slots = burst.slots;
            ensure_eq!(pair.near.sent()?.error(), None);
            let mut expected = vec![0; LEN];
            for start in [next, next + 1].map(|number| number as usize % slot_count * STRIDE) {
                expected[start..start + 8].copy_from_slice(&pattern[start..start + 8]);
            }
            let landed = if op == Opcode::Read { &pair.near } else { &pair.far }.bytes(0, LEN)?;
            ensure!(landed == expected, "{op} {next} of {slot_count} slots");
        }
    }
    Ok(())
}

pub fn a_burst_of_atomics_keeps_its_operands<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    const STRIDE: usize = 64;
    let mut pair = Pair::<P>::rc(subject)?;
    for (op, operands, old, new) in [(Opcode::FetchAdd, (5, 0), 0u64, 5u64), (Opcode::CmpSwap, (5, 9), 5, 9)] {
        let mut list = [pair.wr(op, 8, false)];
        list[0].set_operands(operands.0, operands.1);
        let slots = SlotCycle::over(pair.near.memory.local().part(0, 2 * STRIDE), STRIDE);
        let mut burst =
            Burst { next: 0, end: 2, list_len: 1, next_signaled: 1, signal_every: 2, slots, id_of: |id| id };
        pair.near.path.send_queue(0)?.post_burst(&list[0], &mut burst)?;
        for number in burst.next..2 {
            ensure!(list[0].move_to_next_slot(&mut burst.slots));
            list[0].set_id(number, number == 1);
            pair.near.path.post_send(0, &mut list)?;
        }
        ensure_eq!(pair.near.sent()?.error(), None);
        for start in [0, STRIDE] {
            let found = [pair.near.bytes(start, 8)?, pair.far.bytes(start, 8)?];
            ensure_eq!(found, [old.to_ne_bytes(), new.to_ne_bytes()], "{op} at {start}");
        }
    }
    Ok(())
}

pub fn copies_count_their_ids_up_and_move_through_their_slots<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    const STRIDE: usize = 64;
    for (len, every, is_inline) in [(1, 1, true), (2, 1, false), (2, 2, true), (4, 2, false), (3, 3, false)] {
        let mut pair = Pair::<P>::rc(subject)?;
        let pattern = pair.near.bytes(0, LEN)?;
        let mut wr = pair.wr(Opcode::Write, 30, false);
        wr.set_local(pair.near.memory.local().part(0, 30), pair.near.inline_source(is_inline));
        let slots = SlotCycle::over(pair.near.memory.local().part(0, 5 * STRIDE), STRIDE);
        let Some(mut copies) = Copies::new(wr, len, every, slots) else { continue };
        for first in (0..40).step_by(len as usize) {
            let (numbers, marked) = (first..first + u64::from(len), first + u64::from(every) - 1);
            pair.far.memory.buffer().clear(0, LEN)?;
            (copies.first_id, copies.marked_id) = (first, marked);
            if !pair.near.path.send_queue(0)?.post_copies(&mut copies)? {
                break;
            }
            for id in (marked..numbers.end).step_by(every as usize) {
                ensure_eq!(pair.near.sent()?.id(), if id == marked { id | crate::COPY_MARK } else { id });
            }
            let mut expected = vec![0; LEN];
            for start in numbers.map(|number| number as usize % 5 * STRIDE) {
                expected[start..start + 30].copy_from_slice(&pattern[if is_inline { 0 } else { start }..][..30]);
            }
            ensure!(pair.far.bytes(0, LEN)? == expected, "a list of {len} from {first} wrote other bytes");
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
    for next in (0..40).step_by(2) {
        pair.far.memory.buffer().clear(0, LEN)?;
        let drawn = std::cell::Cell::new(0);
        let mut burst = Burst {
            next,
            end: next + 2,
            list_len: 2,
            next_signaled: next + 1,
            signal_every: 2,
            slots: SlotCycle::FIXED,
            id_of: |id| id,
        };
        pair.near.path.send_queue(0)?.post_mixed_burst(&parts, || drawn.replace(drawn.get() + 1), &mut burst)?;
        ensure_eq!(drawn.get() as u64, burst.next - next);
        if burst.next == next {
            break;
        }
        ensure_eq!(pair.near.sent()?.id(), next + 1);
        ensure_eq!(pair.far.bytes(0, 101)?, [&pattern[1000..1030], &pattern[30..100], &[0]].concat());
    }
    Ok(())
}

/// The same request goes around the queue several times, and then its bytes change.
pub fn a_burst_sends_the_inline_bytes_that_are_there_now<P: DataPath>(subject: &Subject<P>) -> Result<()> {
    let mut pair = Pair::<P>::rc(subject)?;
    let mut wr = pair.wr(Opcode::Write, INLINE_BYTES, false);
    wr.set_local(pair.near.memory.local().part(0, INLINE_BYTES), pair.near.inline_source(true));
    for next in (0..120).step_by(2) {
        let bytes = [1 + next as u8 / 40; INLINE_BYTES];
        pair.near.memory.buffer().write(0, &bytes)?;
        pair.far.memory.buffer().clear(0, LEN)?;
        let mut burst = Burst {
            next,
            end: next + 2,
            list_len: 1,
            next_signaled: next + 1,
            signal_every: 2,
            slots: SlotCycle::FIXED,
            id_of: |id| id,
        };
        pair.near.path.send_queue(0)?.post_burst(&wr, &mut burst)?;
        if burst.next == next {
            break;
        }
        ensure_eq!(pair.near.sent()?.id(), next + 1);
        ensure_eq!(pair.far.bytes(0, INLINE_BYTES)?, bytes, "the bytes of message {next}");
    }
    Ok(())
}

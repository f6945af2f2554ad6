//! One set of rules that every data path must keep, on `shm` and on real verbs alike, so that a test on
//! either means something. `rdmabench conformance` tries them on a card.

mod bursts;
mod pair;
mod rules;
#[cfg(test)]
mod tests;

use model::error::Result;
use model::hardware::{Api, PostingNeeds, Transport};

use self::bursts::*;
use self::pair::{HOST, Subject, TIMEOUT};
use self::rules::*;
use super::verbs::{Mlx5DataPath, PostDataPath, VerbsDevice, WrDataPath};
use super::{DataPath, Device, check_data_path};

/// Gets each rule's name, and whether it was kept.
pub type Observer<'a> = &'a mut dyn FnMut(&str, Result<()>);

fn try_rules<P: DataPath>(subject: &Subject<P>, most_sges: u32, transports: &[Transport], observer: Observer) {
    macro_rules! try_each {
        ($($rule:ident),*) => { $(observer(&stringify!($rule).replace('_', " "), $rule(subject));)* };
    }
    observer(
        "writes and reads move exactly their bytes",
        writes_and_reads_move_exactly_their_bytes(subject, HOST, most_sges),
    );
    observer("a request moves through its slots", a_request_moves_through_its_slots(subject, most_sges));
    try_each!(
        inline_data_arrives,
        an_inline_request_keeps_its_memory,
        receives_tell_length_and_immediate,
        a_small_send_lands_in_its_receive_and_a_large_one_fails_there,
        atomics_return_the_old_value,
        a_list_posts_just_its_own_requests_and_only_signaled_ones_complete,
        copies_are_signaled_in_their_cadence_and_move_through_their_slots,
        copies_of_atomics_keep_their_operands,
        a_single_copy_has_the_marker_that_is_there_now,
        a_mixed_burst_posts_the_parts_that_it_draws,
        a_poll_for_series_counts_all_and_hides_no_failure,
        a_poll_for_one_gives_its_id_or_its_error,
        keys_bounds_and_access_are_checked_and_errors_flush,
        an_unsignaled_request_completes_if_it_fails,
        memory_that_has_gone_is_an_error_and_no_crash,
        a_receive_into_another_domain_is_refused,
        a_revoked_qp_refuses_and_restarts,
        only_a_solicited_message_raises_a_solicited_event
    );
    for &transport in transports {
        let exchanged = check_data_path::<P>(&subject.device, &subject.spec(transport), TIMEOUT);
        observer(&format!("every verb of {transport} delivers its bytes"), exchanged.map(drop));
    }
}

/// On queue pairs that are made as a run with this API makes them by default.
pub fn try_api(device: &VerbsDevice, api: Api, observer: Observer) -> Result<()> {
    let provider = &device.endpoint().port.limits.provider;
    let most_sges = if api == Api::Wr && !provider.wr_sge_lists { 1 } else { 3 };
    let scratch = device.with_new_pd()?;
    let can_post = |transport: &Transport| {
        let needs = PostingNeeds {
            transport: *transport,
            ops: transport.verbs(),
            sge_lists: false,
            lists: false,
            inline: false,
        };
        Transport::CLASSIC.contains(transport) || provider.can_post(api, &needs)
    };
    let transports = &Vec::from_iter(provider.transports().iter().copied().filter(can_post));
    match api {
        Api::Post => try_rules(&Subject::<PostDataPath>::new(scratch, false), most_sges, transports, observer),
        Api::Wr => {
            try_rules(&Subject::<WrDataPath>::new(scratch, provider.thread_domains), most_sges, transports, observer)
        }
        Api::Mlx5 => try_rules(&Subject::<Mlx5DataPath>::new(scratch, true), most_sges, transports, observer),
    }
    Ok(())
}

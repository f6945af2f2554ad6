//! The terms of errors and warnings, as perftest's programs spell them.

use model::words::Term;

/// `None` for an option that they have nothing for.
pub fn own_flag(term: Term) -> Option<&'static str> {
    Some(match term {
        Term::Bidirectional => "-b",
        Term::Bind => "--bind_source_ip",
        Term::Burst => "--burst_size",
        Term::Cpu => "--pin_cores",
        Term::Depth => "-t",
        Term::Duration => "-D",
        Term::Events => "-e",
        Term::FlowLabel => "--flow_label",
        Term::Gap => "--latency_gap",
        Term::Hugepages => "--use_hugepages",
        Term::IbPort => "-i",
        Term::Inline => "-I",
        Term::LatWrite => "ib_write_lat",
        Term::LatWriteImm | Term::WriteImm => "--write_with_imm",
        Term::Mtu => "-m",
        Term::OutstandingReads => "-o",
        Term::PkeyIndex => "--pkey_index",
        Term::PollBatch => "--cqe_poll",
        Term::Port => "-p",
        Term::PostApi => "--use_old_post_send",
        Term::PostList => "-l",
        Term::QpTimeout => "-u",
        Term::Qps => "-q",
        Term::Rate => "--rate_limit",
        Term::RdmaCm => "-R",
        Term::RecvDepth => "-r",
        Term::RecvPostList => "--recv_post_list",
        Term::RetryCount => "--retry_count",
        Term::ServiceLevel => "-S",
        Term::SignalEvery => "-Q",
        Term::Size => "-s",
        Term::Srq => "--use-srq",
        Term::ThreadDomain => "--no_lock",
        Term::TrafficClass => "--tclass",
        Term::TurnOffCm => "leave out -R",
        Term::TurnOffEvents => "leave out -e",
        Term::TurnOffGpu => "leave out the GPU's flags",
        Term::TurnOffThreadDomain => "leave out --no_lock",
        Term::GpuRegistration
        | Term::Mlx5Api
        | Term::Rails
        | Term::ServerDevice
        | Term::Sges
        | Term::Threads
        | Term::Timeout
        | Term::TokenFile
        | Term::WorkingSet
        | Term::WrApi => return None,
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use model::report::WarningKind;

    use super::*;
    use crate::flags::Flags;

    #[test]
    fn each_spelling_is_a_flag_that_the_programs_take() {
        let mut flags = Vec::new();
        for argument in Flags::command().get_arguments() {
            flags.extend(argument.get_short().map(|short| format!("-{short}")));
            flags.extend(argument.get_long().map(|long| format!("--{long}")));
        }
        for spelling in Term::ALL.iter().filter_map(|term| own_flag(*term)) {
            for flag in spelling.split(' ').filter(|word| word.starts_with('-')) {
                assert!(flags.iter().any(|known| known == flag), "{spelling}");
            }
        }
    }

    #[test]
    fn a_warning_gives_only_advice_that_can_be_followed() {
        for (warning, ending) in [
            (WarningKind::SharedCore(1), "give each a core with --pin_cores, or use -e"),
            (WarningKind::CpuBound { has_no_cheaper_api: false }, "the core's limit; try a longer -l"),
            (WarningKind::PortsUnreachable("a to b".into()), "name those with -d"),
            (WarningKind::RateNotReached { offered: 2.0, achieved: 1.0, unsent: 1 }, "lower --rate_limit, or raise -t"),
        ] {
            let said = warning.warning().message.spelled(own_flag);
            assert!(said.ends_with(ending), "{said}");
        }
    }
}

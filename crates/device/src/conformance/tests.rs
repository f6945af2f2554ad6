use std::time::Duration;

use model::hardware::Opcode;
use testing::rerun_under;

use super::pair::*;
use super::*;
use crate::pairing::best_of;
use crate::shm::ShmDataPath;
use crate::*;

impl<P: DataPath> Subject<P> {
    fn open(name: &str, thread_domain: bool) -> Self {
        let candidates = PortSelection { device: Some(name.into()), ..Default::default() }.candidates(None).unwrap();
        Self::new(P::Device::open(best_of(&candidates).unwrap().clone()).unwrap(), thread_domain)
    }
}

fn conforms<P: DataPath>(subject: &Subject<P>, most_sges: u32) {
    try_rules(subject, most_sges, &Transport::CLASSIC, &mut |rule, kept| assert_eq!(kept, Ok(()), "{rule}"));
}

/// rxe keeps the completions, and frees the slots of unsignaled requests at once.
fn a_full_queue_refuses_and_a_reset_forgets_completions<P: DataPath>(subject: &Subject<P>) {
    let mut pair = Pair::<P>::rc(subject).unwrap();
    let mut list = [pair.wr(Opcode::Write, 8, true)];
    pair.near.path.request_event(false).unwrap();
    pair.near.path.post_send(0, &mut list).unwrap();
    assert!(pair.near.path.await_event(TIMEOUT).unwrap());
    list[0].set_id(8, false);
    let accepted = (1..1000).take_while(|_| pair.near.path.post_send(0, &mut list).is_ok()).count();
    assert!((3..64).contains(&accepted), "{accepted}");
    pair.restart().unwrap();
    assert_eq!(pair.run(Opcode::Write, 9, |_| ()), Ok(None));
}

fn rdma_cm_rejects_strangers_and_agrees_on_the_lower_read_depth(device: &VerbsDevice) {
    let address = device.endpoint().gid.as_ref().unwrap().ip();
    let [mut near, mut far] = [(); 2].map(|()| PostDataPath::create(device, &QpSpec::rc(1, 1, 1, ALL)).unwrap());
    let near = near.connector();
    let path = |outstanding_reads| QpPath { outstanding_reads, ..QpPath::plain(device.endpoint().clone(), 2048) };
    let deadline = |timeout| Deadline::after(timeout, &|| Ok(()));
    let listener = far.connector().cm_listen(crate::CmListening::WithSecret(address), &path(3)).unwrap();
    std::thread::scope(|scope| {
        let accepted = scope.spawn(|| far.connector().cm_accept(0, &path(3), &deadline(TIMEOUT)).unwrap());
        let stranger =
            near.cm_connect(0, address, &CmAddress { secret: [0; 16], ..listener }, &path(8), &deadline(TIMEOUT));
        assert!(stranger.unwrap_err().to_string().contains("rejected by the program there"));
        let connected = near.cm_connect(0, address, &listener, &path(8), &deadline(TIMEOUT)).unwrap();
        let agreed = [connected, accepted.join().unwrap()].map(|path| (path.mtu, path.outstanding_reads));
        assert_eq!(agreed, [(2048, 3); 2]);
    });
    let nobody = CmAddress { address: ([192, 0, 2, 77], 9).into(), ..listener };
    let unanswered = near.cm_connect(0, address, &nobody, &path(1), &deadline(Duration::from_secs(1)));
    assert!(unanswered.unwrap_err().to_string().contains("192.0.2.77"));
}

#[test]
fn shm_conforms() {
    let subject = Subject::<ShmDataPath>::open(model::hardware::shm::NAME, false);
    conforms(&subject, 3);
    a_full_queue_refuses_and_a_reset_forgets_completions(&subject);
    writes_and_reads_move_exactly_their_bytes(&subject, MemoryKind::DmaBufStandIn, 3).unwrap();
}

fn conforms_on_the_model_card<P: DataPath>(thread_domain: bool) {
    let subject = Subject::<P>::open("mlx5_0", thread_domain);
    conforms(&subject, 3);
    a_full_queue_refuses_and_a_reset_forgets_completions(&subject);
    writes_and_reads_move_exactly_their_bytes(&subject, MemoryKind::DmaBufStandIn, 3).unwrap();
}

#[test]
fn the_mlx5_provider_conforms() {
    rerun_under("modelcard", || {
        for thread_domain in [false, true] {
            conforms_on_the_model_card::<PostDataPath>(thread_domain);
            conforms_on_the_model_card::<WrDataPath>(thread_domain);
        }
    });
}

#[test]
fn direct_wqes_conform() {
    rerun_under("modelcard", || conforms_on_the_model_card::<Mlx5DataPath>(true));
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn rxe_conforms() {
    rerun_under("rxe-lab", || {
        let subject = Subject::<PostDataPath>::open("rxe0", false);
        conforms(&subject, 3);
        rdma_cm_rejects_strangers_and_agrees_on_the_lower_read_depth(&subject.device);
        let subject = Subject::<WrDataPath>::open("rxe0", false);
        conforms(&subject, 1);
        let subject = Subject::<PostDataPath>::new(subject.device.with_rigid_qps(), false);
        let mut pair = Pair::rc(&subject).unwrap();
        let first_qpn = pair.far.path.connector().address(0).qpn;
        pair.restart().unwrap();
        assert_ne!(pair.far.path.connector().address(0).qpn, first_qpn, "it was not made anew");
        assert_eq!(pair.run(Opcode::Write, 8, |_| ()), Ok(None));
    });
}

#[test]
#[should_panic = "inline data outside its buffer"]
fn inline_data_must_lie_in_the_view_given_for_it() {
    let view = HOST.allocate(LEN, crate::memory::Sharing::Private).unwrap().require_host_view().unwrap();
    InlineSource::default()
        .hold(&view, Sge { address: view.address() + 1, len: view.size() as u64, key: Lkey::default() });
}

#[test]
fn a_broken_rule_is_reported_and_the_others_are_still_tried() {
    let mut subject = Subject::<ShmDataPath>::open(model::hardware::shm::NAME, false);
    subject.base.access.atomic = false;
    let mut broken = Vec::new();
    let mut last = String::new();
    try_rules(&subject, 1, &[Transport::Ud], &mut |rule, kept| {
        if let Err(fault) = kept {
            broken.push(format!("{rule}: {fault}"));
        }
        last = rule.into();
    });
    assert!(broken.iter().any(|line| line.starts_with("atomics return the old value: ")), "{broken:?}");
    assert!(broken.len() == 2 && last.starts_with("every verb"), "{broken:?} {last}");
}

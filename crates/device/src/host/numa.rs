//! Keeping a card's memory on its NUMA node, from a core of another.

const DEFAULT: i32 = 0;
/// A node that is full then gives way to another, and calls no out-of-memory killer.
const PREFERRED: i32 = 1;
type NodeMask = [libc::c_ulong; 16];
const MASK_BITS: usize = 8 * size_of::<NodeMask>();

/// The calling thread's new pages come from one node until this is dropped.
pub struct NodePreference(());

fn policy() -> Option<(i32, NodeMask)> {
    let (mut mode, mut nodes) = (0, NodeMask::default());
    // SAFETY: the call fills only the mode, and a mask of the given length.
    let code = unsafe { libc::syscall(libc::SYS_get_mempolicy, &mut mode, &mut nodes, MASK_BITS, 0_usize, 0_usize) };
    (code == 0).then_some((mode, nodes))
}

fn set_policy(mode: i32, nodes: &NodeMask) -> bool {
    // SAFETY: the call reads only a mask of the given length.
    unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, nodes, MASK_BITS) == 0 }
}

/// `None` where the user has set a policy, as with numactl, or where the kernel or a container refuses.
pub fn prefer(node: u32) -> Option<NodePreference> {
    let mut nodes = NodeMask::default();
    *nodes.get_mut((node / libc::c_ulong::BITS) as usize)? = 1 << (node % libc::c_ulong::BITS);
    (policy()?.0 == DEFAULT && set_policy(PREFERRED, &nodes)).then(|| NodePreference(()))
}

impl Drop for NodePreference {
    fn drop(&mut self) {
        set_policy(DEFAULT, &NodeMask::default());
    }
}

#[test]
#[ignore = "needs the rxe lab, whose kernel has NUMA; scripts/test runs it"]
fn a_preference_holds_until_dropped_and_replaces_no_other() {
    testing::rerun_under("rxe-lab", || {
        let preference = prefer(0);
        assert_eq!(policy().map(|(mode, nodes)| (mode, nodes[0])), Some((PREFERRED, 1)));
        assert!(prefer(0).is_none());
        drop(preference);
        assert!(prefer(999).is_none() && policy().unwrap().0 == DEFAULT);
    });
}

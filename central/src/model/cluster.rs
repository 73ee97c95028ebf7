//! The membership of a cluster, which is the set of centrals that share one PostgreSQL store.

/// The cluster's members at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ClusterView {
    /// Rises with each resynchronisation, which assigns the gateways to the members anew. There is one
    /// whenever the members change, or a gateway's message may have been missed.
    pub version: i64,
    /// A random number that changes whenever the store may have been put back to an earlier state. A
    /// gateway that sees a new one compares all its runs with the store.
    pub epoch: u32,
    /// Sorted by term, so the first is the leader.
    pub members: Vec<Member>,
}

/// One central of a cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Member {
    /// A number that the central got when it joined. Terms rise, and none is given twice.
    pub term: i64,
    /// A random number that identifies the central for as long as its process lives.
    pub name: u32,
}

/// What a central does with its own membership when it resynchronises the cluster.
pub(crate) enum MembershipChange {
    Join {
        /// Whether the central must be the only member, because its broker is embedded.
        alone: bool,
        /// The cluster's new epoch, should there be no other member.
        epoch: u32,
    },
    Stay,
    Leave,
}

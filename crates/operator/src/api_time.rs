//! The wall clock for k8s-openapi's types, which use another version of jiff than relsync does.

pub(crate) use k8s_openapi::jiff::Timestamp;

pub(crate) fn now() -> Timestamp {
    let nanoseconds = relsync_cluster::clock::timestamp().as_nanosecond();
    Timestamp::from_nanosecond(nanoseconds).unwrap_or_default()
}

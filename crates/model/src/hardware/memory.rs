//! How host memory is laid out.

pub const CACHE_LINE: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Pages {
    #[default]
    Normal,
    Huge,
    /// Left untouched, to be faulted in by use.
    OnDemand,
}

//! An open port of either kind, and the one place that chooses a data path for it.

use std::any::Any;

use device::shm::ShmDevice;
use device::verbs::VerbsDevice;
use device::{DataPath, Device, QpSpec};
use model::error::{Result, failed};

pub enum OpenDevice {
    Verbs(VerbsDevice),
    Shm(ShmDevice),
}

/// Evaluates an expression for whichever type an [`OpenDevice`] has.
#[macro_export]
macro_rules! with_device {
    ($open:expr, |$device:ident| $body:expr) => {
        match $open {
            $crate::OpenDevice::Verbs($device) => $body,
            $crate::OpenDevice::Shm($device) => $body,
        }
    };
}

/// Calls a function that is generic over the data path, with the one that `$api` stands for on an [`OpenDevice`].
#[macro_export]
macro_rules! with_data_path {
    ($open:expr, $api:expr, $function:ident($($argument:expr),*)) => {{
        use device::verbs::{Mlx5DataPath, PostDataPath, WrDataPath};
        use model::hardware::Api;
        match ($open, $api) {
            ($crate::OpenDevice::Shm(_), _) => $function::<device::shm::ShmDataPath>($($argument),*),
            (_, None | Some(Api::Post)) => $function::<PostDataPath>($($argument),*),
            (_, Some(Api::Wr)) => $function::<WrDataPath>($($argument),*),
            (_, Some(Api::Mlx5)) => $function::<Mlx5DataPath>($($argument),*),
        }
    }};
}

impl OpenDevice {
    /// The same port with a new protection domain, so that no key outlives its case.
    pub fn with_new_pd(&self) -> Result<Self> {
        match self {
            Self::Verbs(device) => device.with_new_pd().map(Self::Verbs),
            Self::Shm(device) => device.with_new_pd().map(Self::Shm),
        }
    }

    pub fn create_qps<P: DataPath>(&self, spec: &QpSpec) -> Result<P> {
        let device: &dyn Any = with_device!(self, |device| device);
        P::create(device.downcast_ref().ok_or_else(|| failed!("the data path is for another kind of device"))?, spec)
    }
}

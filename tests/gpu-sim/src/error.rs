//! The driver's error codes, and the faults that explain them.

use std::ffi::CStr;

pub type Result<T = ()> = std::result::Result<T, Box<Error>>;

pub struct Error {
    pub code: Code,
    /// What the program did wrong. An error that a correct program may meet, such as a full device, has none.
    pub fault: Option<String>,
    /// The lane that did it, until the scheduler has worked that into the text.
    pub lane: usize,
}

macro_rules! codes {
    ($($variant:ident = $number:literal, $name:literal, $text:literal;)*) => {
        #[derive(Clone, Copy, PartialEq)]
        pub enum Code {
            $($variant = $number,)*
        }

        /// The name and the description of a `CUresult`.
        pub fn describe(number: u32) -> Option<[&'static CStr; 2]> {
            match number {
                0 => Some([c"CUDA_SUCCESS", c"no error"]),
                $($number => Some([$name, $text]),)*
                _ => None,
            }
        }
    };
}

codes! {
    InvalidValue = 1, c"CUDA_ERROR_INVALID_VALUE", c"invalid argument";
    OutOfMemory = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory";
    NotInitialized = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error";
    NoDevice = 100, c"CUDA_ERROR_NO_DEVICE", c"no CUDA-capable device is detected";
    InvalidDevice = 101, c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal";
    InvalidContext = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context";
    InvalidPtx = 218, c"CUDA_ERROR_INVALID_PTX", c"a PTX JIT compilation failed";
    UnsupportedPtxVersion = 222, c"CUDA_ERROR_UNSUPPORTED_PTX_VERSION", c"the PTX is too new for this driver";
    InvalidHandle = 400, c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle";
    IllegalState = 401, c"CUDA_ERROR_ILLEGAL_STATE", c"the operation cannot be performed in the present state";
    NotFound = 500, c"CUDA_ERROR_NOT_FOUND", c"named symbol not found";
    NotReady = 600, c"CUDA_ERROR_NOT_READY", c"device not ready";
    IllegalAddress = 700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"an illegal memory access was encountered";
    LaunchTimeout = 702, c"CUDA_ERROR_LAUNCH_TIMEOUT", c"the launch timed out and was terminated";
    MisalignedAddress = 716, c"CUDA_ERROR_MISALIGNED_ADDRESS", c"misaligned address";
    LaunchFailed = 719, c"CUDA_ERROR_LAUNCH_FAILED", c"unspecified launch failure";
    NotSupported = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported";
    CaptureUnsupported = 900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"not permitted when a stream is capturing";
    CaptureInvalidated = 901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"an earlier error ended the capture";
    CaptureMerge = 902, c"CUDA_ERROR_STREAM_CAPTURE_MERGE", c"the operation would merge two captures";
    CaptureUnmatched = 903, c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", c"the capture began in another stream";
    CaptureUnjoined = 904, c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED", c"the capturing stream has unjoined work";
    CaptureIsolation = 905, c"CUDA_ERROR_STREAM_CAPTURE_ISOLATION", c"dependency on uncaptured work";
    CapturedEvent = 907, c"CUDA_ERROR_CAPTURED_EVENT", c"the event was last recorded in a capturing stream";
    CaptureWrongThread = 908, c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", c"the capture began in another thread";
}

impl Code {
    pub fn error(self) -> Box<Error> {
        Box::new(Error { code: self, fault: None, lane: 0 })
    }

    #[cold]
    pub fn fault(self, text: impl Into<String>) -> Box<Error> {
        self.in_lane(0, text)
    }

    #[cold]
    pub fn in_lane(self, lane: usize, text: impl Into<String>) -> Box<Error> {
        Box::new(Error { code: self, fault: Some(text.into()), lane })
    }
}

impl Error {
    /// Says where the fault happened.
    pub fn within(mut self: Box<Self>, place: impl std::fmt::Display) -> Box<Self> {
        self.fault = self.fault.map(|text| format!("{place}: {text}"));
        self
    }
}

/// Refuses a module.
pub fn invalid<T>(text: impl Into<String>) -> Result<T> {
    Err(Code::InvalidPtx.fault(text))
}

//! What tests can measure.

/// Gives each record a debug form that is JSON.
macro_rules! records {
    ($($(#[$doc:meta])* pub struct $name:ident { $($(#[$field_doc:meta])* pub $field:ident: $ty:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Default)]
        pub struct $name { $($(#[$field_doc])* pub $field: $ty,)* }

        impl std::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.debug_map()$(.entry(&stringify!($field), &self.$field))*.finish()
            }
        }
    )*};
}

mod records;

pub use records::{Counters, KernelCounters, Traffic};

impl Counters {
    pub fn kernel(&mut self, name: &str) -> &mut KernelCounters {
        let index = self.kernels.iter().position(|kernel| kernel.name == name).unwrap_or_else(|| {
            self.kernels.push(KernelCounters { name: name.into(), ..Default::default() });
            self.kernels.len() - 1
        });
        &mut self.kernels[index]
    }

    pub fn json(&self) -> String {
        format!("{self:?}")
    }
}

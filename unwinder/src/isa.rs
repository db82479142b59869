//! The instruction set architectures that can be unwound.

use ringtap_proto::Arch;
use ringtap_proto::record::UserState;

/// What a thread runs. The kernel of each [`Arch`] also runs the programs of its 32-bit predecessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    X86_64,
    Arm64,
    X86,
    /// In ARM code or in Thumb code.
    Arm,
}

impl Isa {
    #[inline]
    pub fn of_sample(arch: Arch, user: &UserState<'_>) -> Self {
        match (arch, user.is_32_bit) {
            (arch, false) => arch.into(),
            (Arch::X86_64, true) => Self::X86,
            (Arch::Arm64, true) => Self::Arm,
        }
    }

    /// The architecture of the kernel that runs it.
    pub fn arch(self) -> Arch {
        match self {
            Self::X86_64 | Self::X86 => Arch::X86_64,
            Self::Arm64 | Self::Arm => Arch::Arm64,
        }
    }

    #[inline]
    pub fn is_32_bit(self) -> bool {
        matches!(self, Self::X86 | Self::Arm)
    }

    /// How many bytes an address has.
    #[inline]
    pub fn word_size(self) -> u8 {
        if self.is_32_bit() { 4 } else { 8 }
    }

    /// The bits that a register has.
    #[inline]
    pub fn word_mask(self) -> u64 {
        if self.is_32_bit() { u32::MAX.into() } else { u64::MAX }
    }

    /// The bit of a function's address, or of a return address, that is set for Thumb code.
    #[inline]
    pub fn thumb_bit(self) -> u64 {
        (self == Self::Arm).into()
    }
}

impl From<Arch> for Isa {
    #[inline]
    fn from(arch: Arch) -> Self {
        match arch {
            Arch::X86_64 => Self::X86_64,
            Arch::Arm64 => Self::Arm64,
        }
    }
}

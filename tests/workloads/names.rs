//! A Rust name of over 300 characters, with a trait and a generic type.

use std::hint::black_box;

trait Work {
    fn work(&self);
}

mod a_module_with_a_name_so_long_that_any_buffer_of_a_fixed_size_would_cut_it_short_long_before_its_end {
    pub struct AndATypeWhoseNameGoesOnForJustAsLongAsThatOfTheModuleAroundItSoThatTheWholePathIsLongerStill<T>(pub T);
}

use a_module_with_a_name_so_long_that_any_buffer_of_a_fixed_size_would_cut_it_short_long_before_its_end::AndATypeWhoseNameGoesOnForJustAsLongAsThatOfTheModuleAroundItSoThatTheWholePathIsLongerStill as Long;

impl<T> Work for Long<T> {
    #[inline(never)]
    fn work(&self) {
        for _ in 0..3000 {
            black_box((0..100_000).map(black_box).sum::<u64>());
        }
        black_box(&self.0);
    }
}

fn main() {
    Long(Long(1u8)).work();
}

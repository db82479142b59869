// What ART's JIT says of a method: a symbol and .debug_frame, at the address that it runs at. The
// method keeps no frame pointer, and saves one register.
    .cfi_sections .debug_frame
    .type METHOD, %function
METHOD:
    .cfi_startproc
    sub sp, sp, #32
    stp x25, x30, [sp, #16]
    .cfi_def_cfa_offset 32
    .cfi_offset x25, -16
    .cfi_offset x30, -8
    blr x0
    nop
    .cfi_endproc
    .size METHOD, . - METHOD

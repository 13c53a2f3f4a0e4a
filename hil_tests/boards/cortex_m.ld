/* QEMU loads each section where it runs, so nothing is copied at reset. */
ENTRY(reset)
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data 0x20000000 : { *(.data*) }
    .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; }
    stack_top = 0x20100000;
}

/* As in Linux, some tables are sections of their own, and some lie between two symbols. */
SECTIONS {
    .text 0xffffffff81000000 : { _text = .; *(.text.entry) _stext = .; *(.text .text.*) }
    .altinstr_replacement : { *(.altinstr_replacement) }
    .rodata ALIGN(4096) : {
        __start___jump_table = .; *(__jump_table) __stop___jump_table = .;
        __start_static_call_sites = .; *(.static_call_sites) __stop_static_call_sites = .;
        __start_mcount_loc = .; *(__mcount_loc) __stop_mcount_loc = .;
    }
}

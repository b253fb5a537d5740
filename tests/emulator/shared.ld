/* Lays a module's shared memory out in one piece, which the emulator can poison and swap. compile.py has put the
   static shared variables in .noinit. */
SECTIONS {
    .emulator_shared (NOLOAD) : ALIGN(1024) {
        emulator_static_shared = .;
        *(.noinit .noinit.*)
        . = ALIGN(1024);
        emulator_dynamic_shared = .;
        . += 256K;
        emulator_shared_end = .;
    }
} INSERT AFTER .bss;

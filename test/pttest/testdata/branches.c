/* Every kind of control flow, with no C library so that stepping it is quick. */
static volatile int sink;
static void *landing[5];

static void system_call(int number64, int number32) {
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(number64) : "D"(0) : "rcx", "r11", "memory");
#else
    __asm__ volatile("int $0x80" : "+a"(number32) : "b"(0) : "memory");
#endif
}

static void leaf(void) { sink++; }
static void enter_kernel(void) { system_call(39, 20); /* getpid */ }
static int descend(int depth) { return depth ? descend(depth - 1) + 1 : 0; }
static void escape(void) { __builtin_longjmp(landing, 1); }
static void try_escape(void) { escape(); }

static void choose(int n) {
    switch (n % 7) {
    case 0: sink += 3; break;
    case 1: sink ^= 5; break;
    case 2: leaf(); break;
    case 3: sink -= 7; break;
    case 4: __asm__ volatile("mov $3, %%ecx; 1: loop 1b" ::: "ecx"); break;
    case 5: __asm__ volatile("call 1f; 1: pop %0" : "=r"(landing[4])); break;
    }
}

void _start(void) {
    void (*volatile indirect)(int) = choose;
    for (int i = 0; i < 200; i++)
        indirect(i);
    enter_kernel();
    descend(100); /* deeper than the processor's stack of calls */
    if (!__builtin_setjmp(landing))
        try_escape();
    leaf();
    system_call(60, 1); /* exit */
}

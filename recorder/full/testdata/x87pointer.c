// Ends with 0 if fnstenv and fnsave always store the address of the last x87 instruction.
enum { POINTER = 3 };
extern const char before_fnstenv[], before_fnsave[], before_short[], undone[];
_Alignas(16) char saved[512];
unsigned state[27];
unsigned short short_state[7];

int main(void) {
	for (int round = 0; round < 500; round++) {
		__asm__ volatile("before_fnstenv: fld1\nfnstenv state(%%rip)\nfstp %%st" ::: "memory");
		if (state[POINTER] != (unsigned)(long)before_fnstenv) return 1;
		__asm__ volatile("before_fnsave: fld1\nfnsave state(%%rip)" ::: "memory");
		if (state[POINTER] != (unsigned)(long)before_fnsave) return 2;
		__asm__ volatile("before_short: fld1\nfnstenvs short_state(%%rip)\nfstp %%st" ::: "memory");
		if (short_state[POINTER] != (unsigned short)(long)before_short) return 3;
		__asm__ volatile("fninit\nfxsave saved(%%rip)\nundone: fld1\nfxrstor saved(%%rip)\nfnstenv state(%%rip)" ::: "memory");
		if (state[POINTER] == (unsigned)(long)undone) return 4;
	}
}

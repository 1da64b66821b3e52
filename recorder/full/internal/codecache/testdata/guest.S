/* One of each kind of instruction that the translator treats specially. It can be run any number of times. */
	.intel_syntax noprefix
#define LABEL(name) .globl name; .type name, @function; name:

	.text
LABEL(_start)
	mov	qword ptr [rip+total], 0
	mov	ebx, 5
	mov	r11, 0x1111
LABEL(each)
	add	[rip+total], rbx		/* an operand that needs a borrowed register */
	mov	rax, [rip+total]
	mov	rdx, [rip+total]
	lea	r11, [r11+rdx*2]		/* the register that holds the tick counter */
	push	r11
	call	callee
	lea	r10, [rip+callee]
	mov	[rip+pointer], r10
	push	rax
	call	[rip+pointer]
	cmp	ebx, 3				/* a branch leaves between the flags and the tick */
	je	1f
	stc
1:	dec	ebx				/* keeps the carry */
	jnz	each

	mov	ecx, 3
2:	adc	r8, rcx				/* the flags are live across the tick */
	loop	2b
	mov	edx, 4
3:	lea	edx, [rdx-1]
	cmp	[rip+zero], edx
	jne	3b
	lea	rsi, [rip+zero]
	mov	edx, 3
4:	lea	edx, [rdx-1]
	cmp	[rsi], edx			/* counts the tick early, and reads memory */
	jne	4b

	lea	rsi, [rip+total]
	lea	rdi, [rip+copy]
	mov	ecx, 4
	rep movsb
	lea	r9, [rip+constant]
	jmp	r9
	ud2
LABEL(constant)
	mov	r15d, 1
LABEL(store)
	mov	[rip+watched], r15
LABEL(end)
	int3

LABEL(callee)
	xor	r12, [rsp+8]
	add	r12, r11
	ret	8

	.data
total:	.quad 0
zero:	.quad 0
pointer: .quad 0
copy:	.quad 0
	.balign 1024
LABEL(watched)
	.quad 0
	.section .note.GNU-stack, "", @progbits

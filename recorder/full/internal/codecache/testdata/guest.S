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
	lea	r14, [rip+other_cases]
	mov	r13d, 9
5:	mov	eax, r13d			/* a switch, whose index a comparison bounds */
	cmp	eax, 2
	ja	6f
	lea	rdx, [rip+cases]
	movsxd	rax, dword ptr [rdx+rax*4]
	add	rax, rdx
	jmp	rax
case0:	call	diverts				/* returns elsewhere */
	ud2
case1:	call	diverts_unseen
	ud2
case2:	endbr64
	nop
6:	call	small
	lea	r10, [rip+small]		/* a call whose target changes */
	lea	rcx, [rip+other]
	cmp	r13d, 7
	cmove	r10, rcx
	call	r10
	mov	r11, r10
	call	r11
	lea	rcx, [rip+more_cases]		/* a table whose base changes */
	cmp	r13d, 4
	cmove	r14, rcx
	jc	7f
7:	mov	r10d, r13d
	and	r10d, 1
	movsxd	rax, dword ptr [r14+r10*4]
	add	rax, r14
	jmp	rax
even:	setc	r12b				/* the flags of that addition */
odd:	lea	rcx, [rip+other_cases]
	cmp	r13d, 3
	cmove	r14, rcx
	dec	r13d
	jns	5b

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

small:	push	rbx
	sub	rsp, 16
	adc	r8, [rip+total]
	add	rsp, 16
	pop	rbx
	ret
other:	stc
	ret
diverts:
	lea	rcx, [rip+6b]
	mov	[rsp], rcx
	xor	ecx, ecx
	ret
diverts_unseen:
	lea	rcx, [rip+6b]
	mov	[rsp], rcx
	ret

	.balign 4
cases:	.long case0-cases, case1-cases, case2-cases
other_cases: .long even-other_cases, odd-other_cases
more_cases: .long odd-more_cases, even-more_cases

	.data
total:	.quad 0
zero:	.quad 0
pointer: .quad 0
copy:	.quad 0
	.balign 1024
LABEL(watched)
	.quad 0
	.section .note.GNU-stack, "", @progbits

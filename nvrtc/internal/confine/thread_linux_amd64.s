#include "textflag.h"
#include "go_asm.h"

// Everything here is called from C, and follows the System V convention.

GLOBL ·threadPC(SB), NOPTR|RODATA, $8
DATA ·threadPC(SB)/8, $thread<>(SB)

GLOBL ·zeroPC(SB), NOPTR|RODATA, $8
DATA ·zeroPC(SB)/8, $zero<>(SB)

GLOBL ·loadPC(SB), NOPTR|RODATA, $8
DATA ·loadPC(SB)/8, $load<>(SB)

GLOBL ·hookPCs(SB), NOPTR|RODATA, $(const_maxHooks*8)

// HOOK is one hook's entry point, which puts its number in R11.
#define HOOK(name, i) \
	DATA ·hookPCs+(i*8)(SB)/8, $name<>(SB) \
	TEXT name<>(SB), NOSPLIT|NOFRAME, $0-0 \
	MOVL $i, R11                           \
	JMP  hook<>(SB)

HOOK(hook0, 0)
HOOK(hook1, 1)
HOOK(hook2, 2)
HOOK(hook3, 3)
HOOK(hook4, 4)
HOOK(hook5, 5)
HOOK(hook6, 6)
HOOK(hook7, 7)
HOOK(hook8, 8)
HOOK(hook9, 9)
HOOK(hook10, 10)
HOOK(hook11, 11)

TEXT zero<>(SB), NOSPLIT|NOFRAME, $0-0
	XORL AX, AX
	RET

TEXT load<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVL (DI), AX
	RET

// exchange gives Go its turn and waits for the answer, with the mailbox in BX and the globals in R12.
// It returns with the answer's function in R11, and its arguments in their registers.
TEXT exchange<>(SB), NOSPLIT|NOFRAME, $0-0
	SUBQ $8, SP
	LEAQ mailbox_toGo(BX), DI
	MOVQ globals_post(R12), AX
	CALL AX

wait:
	LEAQ  mailbox_toC(BX), DI
	MOVQ  globals_wait(R12), AX
	CALL  AX
	TESTL AX, AX
	JNZ   wait
	MOVQ  mailbox_fn(BX), R11
	MOVQ  (mailbox_args+0)(BX), DI
	MOVQ  (mailbox_args+8)(BX), SI
	MOVQ  (mailbox_args+16)(BX), DX
	MOVQ  (mailbox_args+24)(BX), CX
	ADDQ  $8, SP
	RET

// thread calls what its mailbox, in DI, tells it to. R15 is saved because some builds reach globals through it.
TEXT thread<>(SB), NOSPLIT|NOFRAME, $0-0
	PUSHQ BX
	PUSHQ R12
	PUSHQ R15
	MOVQ  DI, BX
	LEAQ  ·shared(SB), R12
	MOVQ  globals_key(R12), DI
	MOVQ  BX, SI
	MOVQ  globals_setSpecific(R12), R11

next:
	CALL  R11
	MOVQ  AX, mailbox_args(BX)
	MOVQ  $-1, mailbox_hook(BX)
	CALL  exchange<>(SB)
	TESTQ R11, R11
	JNZ   next

	// The C library runs destructors after this, and nobody would answer their hooks.
	MOVQ globals_key(R12), DI
	XORL SI, SI
	MOVQ globals_setSpecific(R12), AX
	CALL AX
	POPQ R15
	POPQ R12
	POPQ BX
	RET

// hook ends with a jump, so that the function which it picks returns straight to the hook's caller.
// The stack holds the four arguments, and then the hook's number.
TEXT hook<>(SB), NOSPLIT|NOFRAME, $0-0
	PUSHQ BX
	PUSHQ R12
	PUSHQ R15
	SUBQ  $48, SP
	MOVQ  DI, 0(SP)
	MOVQ  SI, 8(SP)
	MOVQ  DX, 16(SP)
	MOVQ  CX, 24(SP)
	MOVQ  R11, 32(SP)
	LEAQ  ·shared(SB), R12
	MOVQ  globals_key(R12), DI
	MOVQ  globals_getSpecific(R12), AX
	CALL  AX
	MOVQ  AX, BX
	MOVQ  0(SP), DI
	MOVQ  8(SP), SI
	MOVQ  16(SP), DX
	MOVQ  24(SP), CX
	MOVQ  32(SP), AX
	MOVQ  globals_targets(R12)(AX*8), R11
	TESTQ BX, BX
	JZ    leave
	MOVQ  AX, mailbox_hook(BX)
	MOVQ  DI, (mailbox_args+0)(BX)
	MOVQ  SI, (mailbox_args+8)(BX)
	MOVQ  DX, (mailbox_args+16)(BX)
	MOVQ  CX, (mailbox_args+24)(BX)
	CALL  exchange<>(SB)

leave:
	ADDQ  $48, SP
	POPQ  R15
	POPQ  R12
	POPQ  BX
	TESTQ R11, R11
	JZ    result
	JMP   R11

result:
	MOVQ DI, AX
	RET

#include "textflag.h"
#include "go_asm.h"

// Everything here is called from C, and follows AAPCS64.

GLOBL ·threadPC(SB), NOPTR|RODATA, $8
DATA ·threadPC(SB)/8, $thread<>(SB)

GLOBL ·zeroPC(SB), NOPTR|RODATA, $8
DATA ·zeroPC(SB)/8, $zero<>(SB)

GLOBL ·loadPC(SB), NOPTR|RODATA, $8
DATA ·loadPC(SB)/8, $load<>(SB)

GLOBL ·hookPCs(SB), NOPTR|RODATA, $(const_maxHooks*8)

// HOOK is one hook's entry point, which puts its number in R9.
#define HOOK(name, i) \
	DATA ·hookPCs+(i*8)(SB)/8, $name<>(SB) \
	TEXT name<>(SB), NOSPLIT|NOFRAME, $0-0 \
	MOVD $i, R9                            \
	B    hook<>(SB)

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
	MOVD ZR, R0
	RET

TEXT load<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVWU (R0), R0
	RET

// exchange gives Go its turn and waits for the answer, with the mailbox in R19 and the globals in R20.
// It returns with the answer's function in R16, and its arguments in their registers.
TEXT exchange<>(SB), NOSPLIT|NOFRAME, $0-0
	SUB  $16, RSP
	STP  (R29, R30), 0(RSP)
	ADD  $mailbox_toGo, R19, R0
	MOVD globals_post(R20), R16
	BL   (R16)

wait:
	ADD   $mailbox_toC, R19, R0
	MOVD  globals_wait(R20), R16
	BL    (R16)
	CBNZW R0, wait
	MOVD  mailbox_fn(R19), R16
	LDP   (mailbox_args+0)(R19), (R0, R1)
	LDP   (mailbox_args+16)(R19), (R2, R3)
	LDP   0(RSP), (R29, R30)
	ADD   $16, RSP
	RET

// thread calls what its mailbox, in R0, tells it to.
TEXT thread<>(SB), NOSPLIT|NOFRAME, $0-0
	SUB  $32, RSP
	STP  (R29, R30), 0(RSP)
	STP  (R19, R20), 16(RSP)
	MOVD R0, R19
	MOVD $·shared(SB), R20
	MOVD globals_key(R20), R0
	MOVD R19, R1
	MOVD globals_setSpecific(R20), R16

next:
	BL   (R16)
	MOVD R0, mailbox_args(R19)
	MOVD $-1, R0
	MOVD R0, mailbox_hook(R19)
	BL   exchange<>(SB)
	CBNZ R16, next

	// The C library runs destructors after this, and nobody would answer their hooks.
	MOVD globals_key(R20), R0
	MOVD ZR, R1
	MOVD globals_setSpecific(R20), R16
	BL   (R16)
	LDP  16(RSP), (R19, R20)
	LDP  0(RSP), (R29, R30)
	ADD  $32, RSP
	RET

// hook ends with a jump, so that the function which it picks returns straight to the hook's caller.
// After the saved registers, the stack holds the four arguments and the hook's number.
TEXT hook<>(SB), NOSPLIT|NOFRAME, $0-0
	SUB  $80, RSP
	STP  (R29, R30), 0(RSP)
	STP  (R19, R20), 16(RSP)
	STP  (R0, R1), 32(RSP)
	STP  (R2, R3), 48(RSP)
	MOVD R9, 64(RSP)
	MOVD $·shared(SB), R20
	MOVD globals_key(R20), R0
	MOVD globals_getSpecific(R20), R16
	BL   (R16)
	MOVD R0, R19
	LDP  32(RSP), (R0, R1)
	LDP  48(RSP), (R2, R3)
	MOVD 64(RSP), R9
	ADD  $globals_targets, R20, R10
	MOVD (R10)(R9<<3), R16
	CBZ  R19, leave
	MOVD R9, mailbox_hook(R19)
	STP  (R0, R1), (mailbox_args+0)(R19)
	STP  (R2, R3), (mailbox_args+16)(R19)
	BL   exchange<>(SB)

leave:
	LDP 16(RSP), (R19, R20)
	LDP 0(RSP), (R29, R30)
	ADD $80, RSP
	CBZ R16, result
	B   (R16)

result:
	RET

#include "textflag.h"
#include "go_asm.h"

// The C stack holds the argument words, then a 32-byte slot for each.
#define SLOTS (const_MaxWords*8)
#define ROOM (const_MaxWords*40)

GLOBL ·trampolinePC(SB), NOPTR|RODATA, $8
DATA ·trampolinePC(SB)/8, $trampoline<>(SB)

// trampoline follows the System V convention, with a *frame in DI.
TEXT trampoline<>(SB), NOSPLIT|NOFRAME, $0-0
	PUSHQ BP
	MOVQ  SP, BP
	PUSHQ BX
	PUSHQ R12
	SUBQ  $ROOM, SP

	// BX: the frame's distance from the top of the Go stack, which a move keeps.
	MOVQ DI, R12
	CALL _cgo_topofstack(SB)
	MOVQ R12, BX
	SUBQ AX, BX

	MOVQ frame_words(R12), SI
	MOVQ (frame_words+8)(R12), CX
	MOVQ frame_outs(R12), DX
	LEAQ SLOTS(SP), DI
	XORL R8, R8
	JMP  test

fill:
	MOVQ (SI)(R8*8), AX
	SHRQ $1, DX
	JCC  store
	MOVQ AX, (DI)
	MOVQ DI, AX

store:
	MOVQ AX, (SP)(R8*8)
	ADDQ $32, DI
	INCQ R8

test:
	CMPQ R8, CX
	JLT  fill

	MOVQ  frame_extra(R12), AX
	TESTQ AX, AX
	JNZ   floats

call:
	MOVQ 0(SP), DI
	MOVQ 8(SP), SI
	MOVQ 16(SP), DX
	MOVQ 24(SP), CX
	MOVQ 32(SP), R8
	MOVQ 40(SP), R9
	ADDQ $48, SP
	MOVQ frame_fn(R12), R10
	CALL R10

	MOVQ AX, R12
	CALL _cgo_topofstack(SB)
	ADDQ AX, BX
	MOVQ R12, frame_result(BX)

	MOVQ  frame_outs(BX), DX
	TESTQ DX, DX
	JZ    done
	MOVQ  frame_words(BX), SI
	LEAQ  (SLOTS-48)(SP), DI

back:
	SHRQ $1, DX
	JCC  next
	MOVQ (DI), AX
	MOVQ AX, (SI)

next:
	ADDQ  $32, DI
	ADDQ  $8, SI
	TESTQ DX, DX
	JNZ   back

done:
	ADDQ $(ROOM-48), SP
	POPQ R12
	POPQ BX
	POPQ BP
	RET

floats:
	MOVQ 0(AX), X0
	MOVQ 8(AX), X1
	MOVQ 16(AX), X2
	MOVQ 24(AX), X3
	MOVQ 32(AX), X4
	MOVQ 40(AX), X5
	MOVQ 48(AX), X6
	MOVQ 56(AX), X7
	JMP  call

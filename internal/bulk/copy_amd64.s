//go:build !race

#include "textflag.h"
#include "go_asm.h"

// LINE copies line i with stores that bypass the caches, and asks for a line of
// page i of the next block. Memory delivers four pages at once faster than one,
// and a prefetch past the end of the source cannot fault.
#define LINE(i) \
	PREFETCHT1 (i*const_page)(AX)   \
	MOVOU  (i*const_line)(SI), X0    \
	MOVOU  (i*const_line+16)(SI), X1 \
	MOVOU  (i*const_line+32)(SI), X2 \
	MOVOU  (i*const_line+48)(SI), X3 \
	MOVNTO X0, (i*const_line)(DI)    \
	MOVNTO X1, (i*const_line+16)(DI) \
	MOVNTO X2, (i*const_line+32)(DI) \
	MOVNTO X3, (i*const_line+48)(DI)

// func stream(dst, src *byte, n int)
TEXT ·stream(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

block:
	LEAQ const_block(SI), AX
	MOVQ AX, DX

lines:
	LINE(0)
	LINE(1)
	LINE(2)
	LINE(3)
	ADDQ $const_line, AX
	ADDQ $(4*const_line), SI
	ADDQ $(4*const_line), DI
	CMPQ SI, DX
	JNE  lines
	SUBQ $const_block, CX
	JNZ  block
	SFENCE
	RET

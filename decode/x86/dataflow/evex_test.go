//go:build amd64

package dataflow_test

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	. "github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/test/testenv"
)

// Not every processor can try these. The bytes are the GNU assembler's.
func TestEVEXOperands(t *testing.T) {
	for _, test := range []struct{ text, code, want string }{
		{"vmovdqu64 0x80(%rsi),%zmm17", "62e1fe486f4e02", "zmm17/64 [0x1080]"},
		{"vmovdqu64 %ymm16,-0x20(%rdi)", "62e1fe287f47ff", "0x1fe0/32 [ymm16]"},
		{"vmovdqu8 %ymm18,(%rdi){%k1}", "62e17f297f17", "0x2000/1 [xmm18], 0x2002/1 [xmm18]"},
		{"vmovdqu32 (%rsi),%ymm20{%k2}{z}", "62e17eaa6f26", "xmm20/4 [0x1000], xmm20/4 [0x1008]"},
		{"vmovdqa64 %xmm25,%xmm9", "6211fd086fc9", "xmm9/16 [xmm25]"},
		{"vmovq %xmm16,0x8(%rdi)", "62e1fd087e4701", "0x2008/8 [xmm16]"},
		{"vpbroadcastq %rsi,%xmm16", "62e2fd087cc6", "xmm16/8 [rsi], xmm16/8 [rsi]"},
		{"vpaddq 0x10(%rsi){1to2},%xmm30,%xmm1", "62f18d10d44e02", "xmm1/8 [xmm30 0x1010], xmm1/8 [xmm30 0x1010]"},
		{"vpcmpeqb 0x40(%rdi),%ymm19,%k3{%k1}", "62f16521745f02", "k3/8 [ymm19 0x2040 k1]"},
		{"vextracti64x4 $1,%zmm3,0x20(%rdi)", "62f3fd483b5f0101", "0x2020/32 [zmm3]"},
		{"kmovd %k1,%eax", "c5fb93c1", "rax/4 [k1]"},
	} {
		code, _ := hex.DecodeString(test.code)
		inst, err := x86.Decode(code, x86.Mode64)
		testenv.Must(t, err)
		state := State{&arch.Registers{Rsi: 0x1000, Rdi: 0x2000}, func(_ Span, mask []byte) bool { return copy(mask, []byte{5}) > 0 }}
		var copies []string
		for _, w := range Writes(&inst, code, state) {
			if w.Kind == Copy || w.Kind == Computed {
				copies = append(copies, fmt.Sprint(w.To, "/", w.To.Len, w.From))
			}
		}
		if got := strings.Join(copies, ", "); got != test.want {
			t.Errorf("%s gives %s", test.text, got)
		}
	}
}

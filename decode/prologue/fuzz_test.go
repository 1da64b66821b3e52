package prologue

import "testing"

func FuzzPrologue(f *testing.F) {
	f.Add([]byte{0x10, 0xb5, 0x82, 0xb0, 0x98, 0x47, 0x02, 0xb0, 0x10, 0xbd}, uint16(6), true, true)              // push, sub, blx, add, pop
	f.Add([]byte{0x10, 0x40, 0x2d, 0xe9, 0x33, 0xff, 0x2f, 0xe1, 0x10, 0x80, 0xbd, 0xe8}, uint16(8), false, true) // push, blx, pop
	f.Add([]byte{0xdf, 0xe8, 0x00, 0xf0, 0x01, 0x02, 0x08, 0xbf, 0x70, 0x47, 0xfe, 0xe7}, uint16(0), true, false) // tbb, it, bx, b
	f.Fuzz(func(t *testing.T, data []byte, offset uint16, thumb, called bool) {
		code := Code{0x1000, data}
		at := Point{code.Addr + uint32(offset), thumb, called}
		for _, start := range []uint32{0, code.Addr} {
			frame, ok := code.Analyze(at, start)
			if ok && (frame.Base < 0 || frame.Base >= PC || frame.Return < 0 || frame.Return >= PC || frame.Offset < 0) {
				t.Errorf("the frame is %v", frame)
			}
		}
		code.FollowsCall(at)
		code.SystemCall(at)
		code.RunsInto(code.Addr|1, at)
	})
}

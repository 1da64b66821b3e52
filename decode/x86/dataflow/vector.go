//go:build amd64

package dataflow

import (
	"encoding/binary"

	"github.com/backstep-dev/backstep/decode/x86"
)

// The operands have the manual's letters: V is ModRM's register, W its register or memory, and H the
// first source, which is V itself without VEX. A rule gives the result as if there were no opmask.

const lane = 16

func (b *builder) size() uint64 { return uint64(b.vector.Size) }

func (b *builder) v() Span { return InVector(b.vector.Reg, b.size()) }

func (b *builder) h() Span {
	if b.Encoding == x86.Legacy {
		return b.v()
	}
	return InVector(b.vector.VVVV, b.size())
}

func (b *builder) w(size uint64) Span {
	if b.HasMemory() {
		return b.memory(size)
	}
	return InVector(b.vector.RM, size)
}

// byW is an element of 4 bytes, or with the W bit of 8.
const byW = 0

func (b *builder) element(size uint64) uint64 {
	switch {
	case size != byW:
		return size
	case b.Rex&x86.RexW != 0:
		return 8
	}
	return 4
}

// wPart returns some of a whole W, in which an element may stand for all.
func (b *builder) wPart(offset, size uint64) Span {
	if !b.vector.Broadcast {
		return b.w(b.size()).Part(offset, size)
	}
	one := b.memory(b.element(byW))
	if size >= one.Len {
		return one
	}
	return one.Part(offset%one.Len, size)
}

// finish follows the writes to a result. It applies the opmask, whose elements have a size, and clears the rest of a register.
func (b *builder) finish(result Span, element uint64) {
	if b.vector.Mask != 0 {
		b.applyMask(result, b.element(element))
	}
	if result.Space == Vector && b.Encoding != x86.Legacy {
		b.add(Constant, result.Part(result.Len, 64-result.Len))
	}
}

func (b *builder) applyMask(result Span, element uint64) {
	mask, unmasked := b.value(inMask(b.vector.Mask)), b.writes
	b.writes = nil
	for n := range result.Len / element {
		part := result.Part(n*element, element)
		if mask>>n&1 != 0 {
			b.keepWithin(unmasked, part)
		} else if b.vector.Zeroing {
			b.add(Constant, part)
		}
	}
}

func (b *builder) keepWithin(writes []Write, within Span) {
	for _, w := range writes {
		part := w.To.Intersect(within)
		if part.Len > 0 && w.Kind == Copy {
			b.add(Copy, part, w.Source(part))
		} else {
			b.add(w.Kind, part, w.From...)
		}
	}
}

// unmasked is finish for an instruction whose opmask, if it has one, the table does not describe.
func (b *builder) unmasked(result Span) {
	b.failed = b.failed || b.vector.Mask != 0 || b.vector.Broadcast
	b.finish(result, 1)
}

// keepRest fills the low lane of V from H, from an offset on.
func (b *builder) keepRest(offset uint64) {
	if b.h() != b.v() {
		b.add(Copy, b.v().Part(offset, lane-offset), b.h().Part(offset, lane-offset))
	}
	b.unmasked(b.v().Part(0, lane))
}

func load(element uint64) rule {
	return func(b *builder) {
		b.add(Copy, b.v(), b.w(b.size()))
		b.finish(b.v(), element)
	}
}

func store(element uint64) rule {
	return func(b *builder) {
		b.add(Copy, b.w(b.size()), b.v())
		b.finish(b.w(b.size()), element)
	}
}

// smallElements is vmovdqu8 and vmovdqu16.
func smallElements(move func(uint64) rule) rule {
	return func(b *builder) { move(b.element(byW) / 4)(b) }
}

// setLow makes a value the whole low lane of a register.
func (b *builder) setLow(n int, from Span) {
	low := InVector(n, lane)
	b.add(Copy, low.Part(0, from.Len), from)
	b.add(Constant, low.Part(from.Len, lane-from.Len))
	b.unmasked(low)
}

func loadScalar(size uint64) rule {
	return func(b *builder) {
		if b.HasMemory() {
			b.setLow(b.vector.Reg, b.w(size))
			return
		}
		b.add(Copy, b.v().Part(0, size), b.w(size))
		b.keepRest(size)
	}
}

func storeScalar(size uint64) rule {
	return func(b *builder) {
		b.add(Copy, b.w(size), b.v().Part(0, size))
		if b.HasMemory() || b.Encoding == x86.Legacy {
			b.unmasked(b.w(size))
			return
		}
		b.add(Copy, b.w(lane).Part(size, lane-size), b.h().Part(size, lane-size))
		b.unmasked(b.w(lane))
	}
}

// loadLowHalf is movlps, and between registers movhlps.
func loadLowHalf(b *builder) {
	from := b.w(8)
	if !b.HasMemory() {
		from = from.Part(8, 8)
	}
	b.add(Copy, b.v().Part(0, 8), from)
	b.keepRest(8)
}

// loadHighHalf is movhps and movlhps.
func loadHighHalf(b *builder) {
	b.add(Copy, b.v().Part(0, 8), b.h().Part(0, 8))
	b.add(Copy, b.v().Part(8, 8), b.w(8))
	b.unmasked(b.v())
}

func storeHalf(offset uint64) rule {
	return func(b *builder) { b.add(Copy, b.w(8), b.v().Part(offset, 8)) }
}

func storeQuadword(b *builder) {
	if b.HasMemory() {
		b.add(Copy, b.w(8), b.v().Part(0, 8))
	} else {
		b.setLow(b.vector.RM, b.v().Part(0, 8))
	}
}

// permute makes each element of V the one that pick returns, given its offset; or zero if that is empty.
func (b *builder) permute(size, maskElement uint64, pick func(offset uint64) Span) {
	for offset := uint64(0); offset < b.size(); offset += size {
		if from := pick(offset); from.Len == 0 {
			b.add(Constant, b.v().Part(offset, size))
		} else {
			b.add(Copy, b.v().Part(offset, size), from)
		}
	}
	b.finish(b.v(), maskElement)
}

func laneOf(offset uint64) uint64 { return offset &^ (lane - 1) }

// field returns the nth group of so many bits of the immediate.
func (b *builder) field(n, bits uint64) uint64 {
	return uint64(byte(b.Imm)) >> (n * bits) & (1<<bits - 1)
}

// unpack interleaves the halves of each lane that begin at an offset.
func unpack(size, half uint64) rule {
	return func(b *builder) {
		b.permute(size, size, func(offset uint64) Span {
			n := offset % lane / size
			at := laneOf(offset) + half + n/2*size
			if n%2 == 0 {
				return b.h().Part(at, size)
			}
			return b.wPart(at, size)
		})
	}
}

// duplicate copies the even or the odd element of each pair over both.
func duplicate(size, which uint64) rule {
	return func(b *builder) {
		from := b.w(b.size())
		if size == 8 && b.size() == lane {
			from = b.w(8)
		}
		b.permute(size, size, func(offset uint64) Span { return from.Part(offset&^(2*size-1)+which*size, size) })
	}
}

// shuffleFour reorders four elements of each lane, which begin at an offset, by the immediate.
func shuffleFour(size, first uint64) rule {
	return func(b *builder) {
		b.permute(size, size, func(offset uint64) Span {
			if n := (offset%lane - first) / size; offset%lane >= first && n < 4 {
				offset = laneOf(offset) + first + b.field(n, 2)*size
			}
			return b.wPart(offset, size)
		})
	}
}

func shuffleSingles(b *builder) {
	b.permute(4, 4, func(offset uint64) Span {
		at := laneOf(offset) + 4*b.field(offset%lane/4, 2)
		if offset%lane < 8 {
			return b.h().Part(at, 4)
		}
		return b.wPart(at, 4)
	})
}

// shuffleDoubles is shufpd, or with one source vpermilpd.
func shuffleDoubles(sources int) rule {
	return func(b *builder) {
		b.permute(8, 8, func(offset uint64) Span {
			at := laneOf(offset) + 8*b.field(offset/8, 1)
			if offset%lane == 0 && sources == 2 {
				return b.h().Part(at, 8)
			}
			return b.wPart(at, 8)
		})
	}
}

func shuffleBytes(b *builder) {
	control := b.bytes(b.w(b.size()))
	b.permute(1, 1, func(offset uint64) Span {
		if control[offset]&0x80 != 0 {
			return Span{}
		}
		return b.h().Part(laneOf(offset)+uint64(control[offset]%lane), 1)
	})
}

func permuteQuadwords(b *builder) {
	b.permute(8, 8, func(offset uint64) Span { return b.wPart(offset&^31+8*b.field(offset/8%4, 2), 8) })
}

// permuteByIndex is vpermd and its kin, whose indexes are in H.
func permuteByIndex(b *builder) {
	size, indexes := b.element(byW), b.bytes(b.h())
	b.permute(size, size, func(offset uint64) Span { return b.wPart(uint64(indexes[offset])*size%b.size(), size) })
}

// permuteInLanes is vpermilps and vpermilpd, whose indexes are in W.
func permuteInLanes(size uint64) rule {
	return func(b *builder) {
		b.failed = b.vector.Broadcast
		indexes := b.bytes(b.w(b.size()))
		b.permute(size, size, func(offset uint64) Span {
			return b.h().Part(laneOf(offset)+4*uint64(indexes[offset])%lane&^(size-1), size)
		})
	}
}

func permuteLanes(b *builder) {
	b.permute(lane, lane, func(offset uint64) Span {
		choice := b.field(offset/lane, 4)
		if choice&8 != 0 {
			return Span{}
		}
		return [...]Span{b.h(), b.w(b.size())}[choice>>1&1].Part(choice&1*lane, lane)
	})
}

func alignBytes(b *builder) {
	b.permute(1, 1, func(offset uint64) Span {
		switch at := offset%lane + b.field(0, 8); at / lane {
		case 0:
			return b.wPart(laneOf(offset)+at, 1)
		case 1:
			return b.h().Part(laneOf(offset)+at-lane, 1)
		}
		return Span{}
	})
}

// alignElements is valignd and valignq.
func alignElements(b *builder) {
	size := b.element(byW)
	b.permute(size, size, func(offset uint64) Span {
		at := offset + b.field(0, 8)*size%b.size()
		if at < b.size() {
			return b.wPart(at, size)
		}
		return b.h().Part(at-b.size(), size)
	})
}

func (b *builder) blend(size uint64, takesW func(offset uint64) bool) {
	b.permute(size, size, func(offset uint64) Span {
		if takesW(offset) {
			return b.wPart(offset, size)
		}
		return b.h().Part(offset, size)
	})
}

func blendByImmediate(size uint64) rule {
	return func(b *builder) { b.blend(size, func(offset uint64) bool { return b.field(offset/size%8, 1) != 0 }) }
}

// blendBySign takes its signs from xmm0, or with VEX from the register that the immediate names.
func blendBySign(size uint64) rule {
	return func(b *builder) {
		register := 0
		if b.Encoding != x86.Legacy {
			register = int(b.field(1, 4))
		}
		signs := b.bytes(InVector(register, b.size()))
		b.blend(size, func(offset uint64) bool { return signs[offset+size-1]&0x80 != 0 })
	}
}

// blendByMask is vpblendm, whose opmask picks between the sources.
func blendByMask(divisor uint64) rule {
	return func(b *builder) {
		size, mask := b.element(byW)/divisor, ^uint64(0)
		if b.vector.Mask != 0 && !b.vector.Zeroing {
			mask, b.vector.Mask = b.value(inMask(b.vector.Mask)), 0
		}
		b.blend(size, func(offset uint64) bool { return mask>>(offset/size)&1 != 0 })
	}
}

// maskedLoad and maskedStore are vmaskmov and vpmaskmov, which go by the signs of H.
func maskedLoad(element uint64) rule {
	return func(b *builder) {
		size, signs := b.element(element), b.bytes(b.h())
		b.permute(size, size, func(offset uint64) Span {
			if signs[offset+size-1]&0x80 == 0 {
				return Span{}
			}
			return b.wPart(offset, size)
		})
	}
}

func maskedStore(element uint64) rule {
	return func(b *builder) {
		size, signs := b.element(element), b.bytes(b.h())
		for offset := uint64(0); offset < b.size(); offset += size {
			if signs[offset+size-1]&0x80 != 0 {
				b.add(Copy, b.wPart(offset, size), b.v().Part(offset, size))
			}
		}
	}
}

func broadcast(size, maskElement uint64) rule {
	return func(b *builder) {
		from := b.w(size)
		for offset := uint64(0); offset < b.size(); offset += size {
			b.add(Copy, b.v().Part(offset, size), from)
		}
		b.finish(b.v(), maskElement)
	}
}

func broadcastGeneral(element uint64) rule {
	return func(b *builder) {
		size := b.element(element)
		b.permute(size, size, func(uint64) Span { return InGeneral(b.RM(), size) })
	}
}

func widen(from, to uint64, signed bool) rule {
	return func(b *builder) {
		source := b.w(b.size() / to * from)
		for n := range b.size() / to {
			b.extend(b.v().Part(n*to, to), source.Part(n*from, from), signed)
		}
		b.finish(b.v(), to)
	}
}

// replace makes V a copy of the low bytes of H, but for what comes from elsewhere to an offset.
func (b *builder) replace(size, offset uint64, from Span) {
	end := offset + from.Len
	b.add(Copy, b.v().Part(0, offset), b.h().Part(0, offset))
	b.add(Copy, b.v().Part(offset, from.Len), from)
	b.add(Copy, b.v().Part(end, size-end), b.h().Part(end, size-end))
}

func insertInteger(element uint64) rule {
	return func(b *builder) {
		size := b.element(element)
		from := InGeneral(b.RM(), size)
		if b.HasMemory() {
			from = b.memory(size)
		}
		b.replace(lane, b.field(0, 8)*size%lane, from)
		b.unmasked(b.v())
	}
}

func insertSingle(b *builder) {
	from := b.w(4)
	if !b.HasMemory() {
		from = from.Part(4*b.field(3, 2), 4)
	}
	b.permute(4, 4, func(offset uint64) Span {
		switch {
		case b.field(offset/4, 1) != 0:
			return Span{}
		case offset/4 == b.field(2, 2):
			return from
		}
		return b.h().Part(offset, 4)
	})
}

func insertPart(size uint64) rule {
	return func(b *builder) {
		b.replace(b.size(), b.field(0, 8)*size%b.size(), b.w(size))
		b.finish(b.v(), byW)
	}
}

func extractInteger(element uint64) rule {
	return func(b *builder) {
		size := b.element(element)
		from := b.v().Part(b.field(0, 8)*size%lane, size)
		if b.HasMemory() {
			b.add(Copy, b.memory(size), from)
		} else {
			b.extend(InGeneral(b.RM(), 8), from, false)
		}
	}
}

func extractPart(size uint64) rule {
	return func(b *builder) {
		b.add(Copy, b.w(size), b.v().Part(b.field(0, 8)*size%b.size(), size))
		b.finish(b.w(size), byW)
	}
}

// lanewise computes each group of bytes from the same group of H and W. The opmask's elements have their own size.
func lanewise(group, maskElement uint64) rule {
	return func(b *builder) {
		size := b.element(group)
		for offset := uint64(0); offset < b.size(); offset += size {
			b.add(Computed, b.v().Part(offset, size), b.h().Part(offset, size), b.wPart(offset, size))
		}
		b.finish(b.v(), maskElement)
	}
}

func elementwise(size uint64) rule { return lanewise(size, size) }

// sameSources reports whether H and W are one register, as in the idioms that make constants.
func (b *builder) sameSources() bool { return b.h() == b.w(b.size()) }

// cancelling is for an operation that gives a constant if its sources are the same.
func cancelling(general rule, maskElement uint64) rule {
	return func(b *builder) {
		if !b.sameSources() {
			general(b)
			return
		}
		b.add(Constant, b.v())
		b.finish(b.v(), maskElement)
	}
}

// idempotent is for one that then copies them.
func idempotent(general rule) rule {
	return func(b *builder) {
		if b.sameSources() {
			load(byW)(b)
		} else {
			general(b)
		}
	}
}

// accumulating is for an operation that also reads V, as the fused multiplications and vpternlog do.
func accumulating(b *builder) {
	size := b.element(byW)
	for offset := uint64(0); offset < b.size(); offset += size {
		b.add(Computed, b.v().Part(offset, size), b.v().Part(offset, size), b.h().Part(offset, size), b.wPart(offset, size))
	}
	b.finish(b.v(), byW)
}

func accumulatingScalar(b *builder) {
	size := b.element(byW)
	b.add(Computed, b.v().Part(0, size), b.v().Part(0, size), b.h().Part(0, size), b.w(size))
	b.unmasked(b.v().Part(0, lane))
}

// convert computes each element of V from one of W alone. The wider of them fills the vector.
func convert(from, to uint64) rule {
	return func(b *builder) {
		count := b.size() / max(from, to)
		result, source := InVector(b.vector.Reg, max(count*to, lane)), b.w(count*from)
		for n := range count {
			b.add(Computed, result.Part(n*to, to), source.Part(n*from, from))
		}
		b.add(Constant, result.Part(count*to, result.Len-count*to))
		b.unmasked(result)
		b.failed = b.failed || b.Encoding == x86.EVEX // where W chooses among other conversions
	}
}

func scalar(size uint64) rule {
	return func(b *builder) {
		b.add(Computed, b.v().Part(0, size), b.h().Part(0, size), b.w(size))
		b.keepRest(size)
	}
}

func convertScalar(from, to uint64) rule {
	return func(b *builder) {
		b.add(Computed, b.v().Part(0, to), b.w(from))
		b.keepRest(to)
	}
}

func convertFromInteger(to uint64) rule {
	return func(b *builder) {
		b.add(Computed, b.v().Part(0, to), b.rm(b.element(byW)))
		b.keepRest(to)
	}
}

func convertToInteger(from uint64) rule {
	return func(b *builder) { b.set(Computed, b.reg(b.element(byW)), b.w(from)) }
}

func compareScalars(size uint64) rule {
	return func(b *builder) { b.add(Computed, allFlags, b.v().Part(0, size), b.w(size)) }
}

func testVectors(b *builder) { b.add(Computed, allFlags, b.v(), b.w(b.size())) }

func gatherSigns(b *builder) { b.set(Computed, b.reg(4), b.w(b.size())) }

// compareStrings is pcmpestrm, pcmpestri, pcmpistrm and pcmpistri, in the order of their opcodes.
func compareStrings(b *builder) {
	from := []Span{b.v(), b.w(lane)}
	if b.Opcode&2 == 0 {
		from = append(from, InGeneral(x86.RAX, b.element(byW)), InGeneral(x86.RDX, b.element(byW)))
	}
	b.add(Computed, allFlags, from...)
	if b.Opcode&1 != 0 {
		b.set(Computed, InGeneral(x86.RCX, 4), from...)
		return
	}
	b.add(Computed, InVector(0, lane), from...)
	b.unmasked(InVector(0, lane))
}

// compareToMask covers every EVEX comparison, whose memory is a vector or one element.
func compareToMask(b *builder) {
	from := []Span{b.h(), b.wPart(0, b.size())}
	if b.vector.Mask != 0 {
		from = append(from, inMask(b.vector.Mask))
	}
	b.add(Computed, inMask(b.vector.Reg), from...)
}

// shiftElements moves each element of from by a count of bits. Whole bytes are copies.
func (b *builder) shiftElements(operation int, to, from Span, size, count uint64) {
	for offset := uint64(0); offset < to.Len; offset += size {
		b.shiftBy(operation, to.Part(offset, size), from.Part(offset, size), min(count, 8*size))
	}
	b.failed = b.failed || b.vector.Broadcast
	b.finish(to, size)
}

func shiftByImmediate(size uint64) rule {
	return func(b *builder) {
		const rightByBytes, leftByBytes = 3, 7
		to, from, count := b.h(), b.w(b.size()), b.field(0, 8)
		if b.Encoding == x86.Legacy {
			to = from
		}
		element := size
		if b.Encoding == x86.EVEX && size == 4 {
			element = b.element(byW)
		}
		operation, known := map[int]int{2: opShr, rightByBytes: opShr, 4: opSar, 6: opShl, leftByBytes: opShl}[b.Digit()]
		if b.Digit() == rightByBytes || b.Digit() == leftByBytes {
			element, count = lane, 8*count
		}
		b.failed = !known
		b.shiftElements(operation, to, from, element, count)
	}
}

// shiftByVector takes one count for all elements from W.
func shiftByVector(operation int, size uint64) rule {
	return func(b *builder) {
		b.failed = b.Encoding == x86.EVEX && operation == opSar && b.Rex&x86.RexW != 0
		b.shiftElements(operation, b.v(), b.h(), size, binary.LittleEndian.Uint64(b.bytes(b.w(lane))))
	}
}

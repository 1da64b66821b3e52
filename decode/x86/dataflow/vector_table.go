//go:build amd64

package dataflow

import "github.com/backstep-dev/backstep/decode/x86"

// The prefixes that complete an opcode, named for the floating-point operands that they choose.
const (
	ps byte = 0
	pd byte = 0x66
	ss byte = x86.PrefixRep
	sd byte = x86.PrefixRepne
)

type table map[key]rule

func (t table) add(r rule, prefix byte, opcodes ...x86.Opcode) {
	for _, opcode := range opcodes {
		t[key{opcode, prefix}] = r
	}
}

// vectorRules hold for SSE, VEX and EVEX alike, unless evexRules differ. MMX has none.
var vectorRules = func() table {
	t := table{}
	t.addMoves()
	t.addShuffles()
	t.addIntegerArithmetic()
	t.addFloatingPoint()
	return t
}()

func (t table) addMoves() {
	for _, prefix := range []byte{ps, pd} {
		t.add(load(byW), prefix, 0x110, 0x128)
		t.add(store(byW), prefix, 0x111, 0x129, 0x12b)
		t.add(loadLowHalf, prefix, 0x112)
		t.add(storeHalf(0), prefix, 0x113)
		t.add(loadHighHalf, prefix, 0x116)
		t.add(storeHalf(8), prefix, 0x117)
	}
	t.add(loadScalar(4), ss, 0x110)
	t.add(loadScalar(8), sd, 0x110)
	t.add(storeScalar(4), ss, 0x111)
	t.add(storeScalar(8), sd, 0x111)
	t.add(load(byW), pd, 0x16f, 0x22a)
	t.add(load(byW), ss, 0x16f)
	t.add(load(byW), sd, 0x1f0)
	t.add(store(byW), pd, 0x17f, 0x1e7)
	t.add(store(byW), ss, 0x17f)
	t.add(func(b *builder) { b.setLow(b.vector.Reg, b.rm(b.element(byW))) }, pd, 0x16e)
	t.add(func(b *builder) { b.set(Copy, b.rm(b.element(byW)), b.v().Part(0, b.element(byW))) }, pd, 0x17e)
	t.add(func(b *builder) { b.setLow(b.vector.Reg, b.w(8)) }, ss, 0x17e)
	t.add(storeQuadword, pd, 0x1d6)
	t.add(maskedLoad(4), pd, 0x22c)
	t.add(maskedLoad(8), pd, 0x22d)
	t.add(maskedLoad(byW), pd, 0x28c)
	t.add(maskedStore(4), pd, 0x22e)
	t.add(maskedStore(8), pd, 0x22f)
	t.add(maskedStore(byW), pd, 0x28e)

	t.add(broadcast(1, 1), pd, 0x278)
	t.add(broadcast(2, 2), pd, 0x279)
	t.add(broadcast(4, 4), pd, 0x218, 0x258)
	t.add(broadcast(8, byW), pd, 0x219, 0x259)
	t.add(broadcast(lane, byW), pd, 0x21a, 0x25a)
	for n, sizes := range [][2]uint64{{1, 2}, {1, 4}, {1, 8}, {2, 4}, {2, 8}, {4, 8}} {
		t.add(widen(sizes[0], sizes[1], true), pd, 0x220+x86.Opcode(n))
		t.add(widen(sizes[0], sizes[1], false), pd, 0x230+x86.Opcode(n))
	}

	t.add(insertInteger(1), pd, 0x320)
	t.add(insertInteger(2), pd, 0x1c4)
	t.add(insertInteger(byW), pd, 0x322)
	t.add(insertSingle, pd, 0x321)
	t.add(insertPart(lane), pd, 0x318, 0x338)
	t.add(extractInteger(1), pd, 0x314)
	t.add(extractInteger(2), pd, 0x315)
	t.add(extractInteger(byW), pd, 0x316)
	t.add(extractInteger(4), pd, 0x317)
	t.add(func(b *builder) { b.extend(b.reg(8), b.w(lane).Part(2*b.field(0, 3), 2), false) }, pd, 0x1c5)
	t.add(extractPart(lane), pd, 0x319, 0x339)
}

func (t table) addShuffles() {
	for size, opcodes := range map[uint64][2]x86.Opcode{1: {0x160, 0x168}, 2: {0x161, 0x169}, 4: {0x162, 0x16a}, 8: {0x16c, 0x16d}} {
		t.add(unpack(size, 0), pd, opcodes[0])
		t.add(unpack(size, 8), pd, opcodes[1])
	}
	for prefix, size := range map[byte]uint64{ps: 4, pd: 8} {
		t.add(unpack(size, 0), prefix, 0x114)
		t.add(unpack(size, 8), prefix, 0x115)
	}
	t.add(duplicate(4, 0), ss, 0x112)
	t.add(duplicate(4, 1), ss, 0x116)
	t.add(duplicate(8, 0), sd, 0x112)
	t.add(shuffleFour(4, 0), pd, 0x170, 0x304)
	t.add(shuffleFour(2, 0), sd, 0x170)
	t.add(shuffleFour(2, 8), ss, 0x170)
	t.add(shuffleSingles, ps, 0x1c6)
	t.add(shuffleDoubles(2), pd, 0x1c6)
	t.add(shuffleDoubles(1), pd, 0x305)
	t.add(shuffleBytes, pd, 0x200)
	t.add(permuteInLanes(4), pd, 0x20c)
	t.add(permuteInLanes(8), pd, 0x20d)
	t.add(permuteByIndex, pd, 0x216, 0x236)
	t.add(permuteQuadwords, pd, 0x300, 0x301)
	t.add(permuteLanes, pd, 0x306, 0x346)
	t.add(alignBytes, pd, 0x30f)
	t.add(blendByImmediate(4), pd, 0x302, 0x30c)
	t.add(blendByImmediate(8), pd, 0x30d)
	t.add(blendByImmediate(2), pd, 0x30e)
	t.add(blendBySign(1), pd, 0x210, 0x34c)
	t.add(blendBySign(4), pd, 0x214, 0x34a)
	t.add(blendBySign(8), pd, 0x215, 0x34b)

	t.add(shiftByImmediate(2), pd, 0x171)
	t.add(shiftByImmediate(4), pd, 0x172)
	t.add(shiftByImmediate(8), pd, 0x173)
	for n := range x86.Opcode(3) {
		t.add(shiftByVector(opShr, 2<<n), pd, 0x1d1+n)
		t.add(shiftByVector(opShl, 2<<n), pd, 0x1f1+n)
	}
	t.add(shiftByVector(opSar, 2), pd, 0x1e1)
	t.add(shiftByVector(opSar, 4), pd, 0x1e2)
}

func (t table) addIntegerArithmetic() {
	logic := lanewise(1, byW)
	t.add(idempotent(logic), pd, 0x1db, 0x1eb, 0x154, 0x156) // and, or
	t.add(idempotent(logic), ps, 0x154, 0x156)
	t.add(cancelling(logic, byW), pd, 0x1df, 0x1ef, 0x155, 0x157) // andn, xor
	t.add(cancelling(logic, byW), ps, 0x155, 0x157)
	for size, opcodes := range map[uint64][]x86.Opcode{ // subtractions and comparisons
		1: {0x1f8, 0x1d8, 0x1e8, 0x164, 0x174}, 2: {0x1f9, 0x1d9, 0x1e9, 0x165, 0x175}, 4: {0x1fa, 0x166, 0x176}, 8: {0x1fb, 0x229, 0x237},
	} {
		t.add(cancelling(elementwise(size), size), pd, opcodes...)
	}
	t.add(elementwise(1), pd, 0x1fc, 0x1dc, 0x1ec, 0x1da, 0x1de, 0x1e0, 0x208, 0x238, 0x23c)
	t.add(elementwise(2), pd, 0x1fd, 0x1dd, 0x1ed, 0x1ea, 0x1ee, 0x1e3, 0x1d5, 0x1e4, 0x1e5, 0x204, 0x209, 0x20b, 0x23a, 0x23e)
	t.add(elementwise(4), pd, 0x1fe, 0x1f5, 0x20a)
	t.add(elementwise(8), pd, 0x1d4, 0x1f4, 0x1f6, 0x228)
	t.add(func(b *builder) { elementwise(b.elementOfEVEX())(b) }, pd, 0x239, 0x23b, 0x23d, 0x23f, 0x240)
	t.add(elementwise(byW), pd, 0x245, 0x246, 0x247)
	t.add(lanewise(lane, 1), pd, 0x163, 0x167, 0x2dc, 0x2dd, 0x2de, 0x2df, 0x344)        // packs, AES, carry-less products
	t.add(lanewise(lane, 2), pd, 0x16b, 0x22b, 0x201, 0x202, 0x203, 0x205, 0x206, 0x207) // packs, horizontal sums
	t.add(convert(1, 1), pd, 0x21c)
	t.add(convert(2, 2), pd, 0x21d)
	t.add(convert(4, 4), pd, 0x21e)
	t.add(gatherSigns, pd, 0x1d7, 0x150)
	t.add(gatherSigns, ps, 0x150)
	t.add(testVectors, pd, 0x217, 0x20e, 0x20f)
	t.add(compareStrings, pd, 0x360, 0x361, 0x362, 0x363)
}

// elementOfEVEX is 4 bytes, but that EVEX gives the same opcode 8 with the W bit.
func (b *builder) elementOfEVEX() uint64 {
	if b.Encoding == x86.EVEX {
		return b.element(byW)
	}
	return 4
}

func (t table) addFloatingPoint() {
	arithmetic := []x86.Opcode{0x158, 0x159, 0x15c, 0x15d, 0x15e, 0x15f, 0x1c2}
	for size, prefixes := range map[uint64][2]byte{4: {ps, ss}, 8: {pd, sd}} {
		packed, single := prefixes[0], prefixes[1]
		t.add(elementwise(size), packed, arithmetic...)
		t.add(scalar(size), single, arithmetic...)
		t.add(convert(size, size), packed, 0x151)
		t.add(convertScalar(size, size), single, 0x151)
		t.add(convert(size, 12-size), packed, 0x15a)
		t.add(convertScalar(size, 12-size), single, 0x15a)
		t.add(convertFromInteger(size), single, 0x12a)
		t.add(convertToInteger(size), single, 0x12c, 0x12d)
		t.add(compareScalars(size), packed, 0x12e, 0x12f)
	}
	t.add(convert(4, 4), ps, 0x152, 0x153, 0x15b)
	t.add(convert(4, 4), pd, 0x15b, 0x308)
	t.add(convert(4, 4), ss, 0x15b)
	t.add(convert(8, 8), pd, 0x309)
	t.add(convert(4, 8), ss, 0x1e6)
	t.add(convert(8, 4), pd, 0x1e6)
	t.add(convert(8, 4), sd, 0x1e6)
	t.add(convertScalar(4, 4), ss, 0x152, 0x153)
	t.add(convertScalar(4, 4), pd, 0x30a)
	t.add(convertScalar(8, 8), pd, 0x30b)
	t.add(lanewise(lane, lane), pd, 0x17c, 0x17d, 0x1d0, 0x340, 0x341)
	t.add(lanewise(lane, lane), sd, 0x17c, 0x17d, 0x1d0)
	for _, row := range []x86.Opcode{0x290, 0x2a0, 0x2b0} { // the fused multiplications
		t.add(accumulating, pd, row+6, row+7, row+8, row+0xa, row+0xc, row+0xe)
		t.add(accumulatingScalar, pd, row+9, row+0xb, row+0xd, row+0xf)
	}
}

// evexRules are those that only EVEX has, or to which it gives another meaning.
var evexRules = func() table {
	t := table{}
	t.add(smallElements(load), sd, 0x16f)
	t.add(smallElements(store), sd, 0x17f)
	t.add(broadcastGeneral(1), pd, 0x27a)
	t.add(broadcastGeneral(2), pd, 0x27b)
	t.add(broadcastGeneral(byW), pd, 0x27c)
	t.add(broadcast(32, byW), pd, 0x21b, 0x25b)
	t.add(insertPart(32), pd, 0x31a, 0x33a)
	t.add(extractPart(32), pd, 0x31b, 0x33b)
	t.add(alignElements, pd, 0x303)
	t.add(blendByMask(1), pd, 0x264, 0x265)
	t.add(blendByMask(4), pd, 0x266)
	t.add(accumulating, pd, 0x325)
	t.add(compareToMask, pd, 0x164, 0x165, 0x166, 0x174, 0x175, 0x176, 0x1c2, 0x226, 0x227, 0x229, 0x237, 0x31e, 0x31f, 0x33e, 0x33f)
	t.add(compareToMask, ps, 0x1c2)
	t.add(compareToMask, ss, 0x226, 0x227)
	otherMeaning := func(b *builder) { b.failed = true }
	t.add(otherMeaning, pd, 0x210, 0x214, 0x215, 0x22c, 0x22d)
	t.add(otherMeaning, ss, 0x1c2)
	t.add(otherMeaning, sd, 0x1c2)
	return t
}()

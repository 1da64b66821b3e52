package unwind

import (
	"bytes"
	"encoding/binary"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"
)

// This file restates what the parser would refuse or misread.

// hideAugmentations replaces the letters of arm64's CIEs that have no data and that the parser does not know:
// B for pointer authentication's other key, and G for memory tags. It puts S, so signal frames must be told otherwise.
func hideAugmentations(section []byte) {
	const header = 9 // length, id and version
	for len(section) > header {
		length := uint64(binary.LittleEndian.Uint32(section)) + 4
		if binary.LittleEndian.Uint32(section[4:]) == 0 && length > header {
			letters, _, _ := bytes.Cut(section[header:], []byte{0})
			for i, letter := range letters {
				if letter == 'B' || letter == 'G' {
					letters[i] = 'S'
				}
			}
		}
		section = section[min(length, uint64(len(section))):]
	}
}

// realignVersion4 mends a CIE of LLVM's .debug_frame, whose sizes of addresses and segments were taken for the next fields.
func realignVersion4(cie *frame.CommonInformationEntry) {
	if cie.Version < 4 {
		return
	}
	rest := bytes.NewBuffer(cie.InitialInstructions)
	cie.Version, cie.CodeAlignmentFactor = 3, cie.ReturnAddressRegister
	cie.DataAlignmentFactor, _ = leb128.DecodeSigned(rest)
	cie.ReturnAddressRegister, _ = leb128.DecodeUnsigned(rest)
	cie.InitialInstructions = rest.Bytes()
}

const opNegateRAState = 0x2d

// operands spells those of each opcode: u is a LEB128 number, b a block, and a digit so many bytes.
var operands = map[byte]string{
	frame.DW_CFA_advance_loc1: "1", frame.DW_CFA_advance_loc2: "2", frame.DW_CFA_advance_loc4: "4",
	frame.DW_CFA_offset: "u", frame.DW_CFA_offset_extended: "uu", frame.DW_CFA_offset_extended_sf: "uu",
	frame.DW_CFA_restore_extended: "u", frame.DW_CFA_undefined: "u", frame.DW_CFA_same_value: "u", frame.DW_CFA_register: "uu",
	frame.DW_CFA_def_cfa: "uu", frame.DW_CFA_def_cfa_sf: "uu", frame.DW_CFA_def_cfa_register: "u",
	frame.DW_CFA_def_cfa_offset: "u", frame.DW_CFA_def_cfa_offset_sf: "u", frame.DW_CFA_def_cfa_expression: "b",
	frame.DW_CFA_expression: "ub", frame.DW_CFA_val_expression: "ub", frame.DW_CFA_val_offset: "uu", frame.DW_CFA_val_offset_sf: "uu",
	frame.DW_CFA_GNU_args_size: "u",
}

// restateForLinkRegister drops the notes of where the return address is signed, since it is always stripped. And it
// says "same value" for "restore", of which the parser makes "undefined": the mark of the outermost frame.
func restateForLinkRegister(program []byte) (restated []byte) {
	for len(program) > 0 {
		op := program[0]
		if op >= frame.DW_CFA_advance_loc {
			op &= 0xc0
		}
		length := 1
		for _, operand := range operands[op] {
			length += operandLength(operand, program[length:])
		}
		switch op {
		case opNegateRAState:
		case frame.DW_CFA_restore:
			restated = append(restated, frame.DW_CFA_same_value, program[0]&0x3f)
		case frame.DW_CFA_restore_extended:
			restated = append(append(restated, frame.DW_CFA_same_value), program[1:length]...)
		default:
			restated = append(restated, program[:length]...)
		}
		program = program[length:]
	}
	return restated
}

// operandLength is at most that of the data.
func operandLength(operand rune, data []byte) int {
	number, length := binary.Uvarint(data)
	switch {
	case operand <= '9':
		length = int(operand - '0')
	case length <= 0:
		length = len(data)
	case operand == 'b':
		length += int(min(number, uint64(len(data))))
	}
	return min(length, len(data))
}

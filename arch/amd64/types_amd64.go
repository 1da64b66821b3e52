package amd64

import "fmt"

var (
	eflagsBits = []string{0: "CF", 2: "PF", 4: "AF", 6: "ZF", "SF", "TF", "IF", "DF", "OF", 14: "NT", 16: "RF", "VM", "AC", "VIF", "VIP", "ID"}
	mxcsrBits  = []string{"IE", "DE", "ZE", "OE", "UE", "PE", "DAZ", "IM", "DM", "ZM", "OM", "UM", "PM", 15: "FZ"}
)

// vectorXML defines vec128, the union of the ways to split an SSE register.
var vectorXML = func() string {
	var vectors, fields string
	for _, lane := range []struct {
		name, kind string
		count      int
	}{
		{"bfloat16", "bfloat16", 8}, {"half", "ieee_half", 8}, {"float", "ieee_single", 4}, {"double", "ieee_double", 2},
		{"int8", "int8", 16}, {"int16", "int16", 8}, {"int32", "int32", 4}, {"int64", "int64", 2},
	} {
		id := fmt.Sprintf("v%d_%s", lane.count, lane.name)
		vectors += fmt.Sprintf(`<vector id="%s" type="%s" count="%d"/>`, id, lane.kind, lane.count)
		fields += fmt.Sprintf(`<field name="%s" type="%[1]s"/>`, id)
	}
	return vectors + `<union id="vec128">` + fields + `<field name="uint128" type="uint128"/></union>`
}()

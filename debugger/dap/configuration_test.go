package dap

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"slices"
	"testing"
)

func TestExtensionDeclaresEveryAttribute(t *testing.T) {
	var manifest struct {
		Contributes struct {
			Debuggers []struct {
				ConfigurationAttributes map[string]struct{ Properties object }
			}
		}
	}
	data, err := os.ReadFile("../../editors/vscode/package.json")
	if err == nil {
		err = json.Unmarshal(data, &manifest)
	}
	if err != nil {
		t.Fatal(err)
	}
	declared := object{"noDebug": "by VS Code"}
	for _, request := range manifest.Contributes.Debuggers[0].ConfigurationAttributes {
		maps.Copy(declared, request.Properties)
	}
	read := object{"gdb": "by the extension"}
	for field := range reflect.TypeFor[configuration]().Fields() {
		read[field.Tag.Get("json")] = true
	}
	if declared, read := slices.Sorted(maps.Keys(declared)), slices.Sorted(maps.Keys(read)); !slices.Equal(declared, read) {
		t.Errorf("the extension declares %v, and the adapter reads %v", declared, read)
	}
}

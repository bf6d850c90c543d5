package enforcer

import (
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// enums returns the values of the enums that the programs share with Go, by enum and by name.
func enums(t *testing.T) map[string]map[string]uint64 {
	t.Helper()
	spec, err := bpf.LoadEvents()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string]map[string]uint64{}
	for typ, err := range spec.Types.All() {
		if err != nil {
			t.Fatal(err)
		}
		if enum, ok := typ.(*btf.Enum); ok {
			all[enum.Name] = map[string]uint64{}
			for _, value := range enum.Values {
				all[enum.Name][value.Name] = value.Value
			}
		}
	}
	return all
}

func TestProgramsAndCompilerAgreeOnTheTable(t *testing.T) {
	want := map[string]map[string]uint64{
		"table_cell": {
			"CELL_FLAGS": table.CellFlags, "CELL_START": table.CellStart, "CELL_MEMORY_EXEC": table.CellMemoryExec,
			"CELL_FIXED_MOUNTS": table.CellFixedMounts, "CELL_UNRESOLVED": table.CellUnresolved,
			"CELL_TAG": table.CellTag, "CELL_OPERATIONS": table.CellOperations, "CELL_TRACED": table.CellTraced,
			"CELL_TRACED_COMPAT": table.CellTracedCompat, "CELL_HEADER_END": table.HeaderCells, "TABLE_ONE_MOVE": table.OneMove,
		},
		"table_flag": {
			"JUDGES_FILES": uint64(table.JudgesFiles), "JUDGES_EXEC": uint64(table.JudgesExec),
			"TRACE_CHANGES": uint64(table.TraceChanges), "TRACE_READS": uint64(table.TraceReads),
		},
		"table_mark": {
			"MARK_AUDITED": uint64(table.Audited), "MARK_UNTRACED": uint64(table.Untraced), "MARK_GUARDED": uint64(table.Guarded),
			"MARK_GUARD_AUDITED": uint64(table.GuardAudited), "MARK_NAMED": uint64(table.Named),
		},
		"table_access": {"ACCESS_READ": uint64(table.Read), "ACCESS_WRITE": uint64(table.Write), "ACCESS_EXEC": uint64(table.Exec)},
		"operation":    {"OP_POLICY_END": uint64(len(table.OperationNames))},
	}
	for number, name := range table.OperationNames {
		want["operation"]["OP_"+strings.ToUpper(name)] = uint64(number)
	}
	got := enums(t)
	for enum, values := range want {
		for name, value := range values {
			if actual, ok := got[enum][name]; !ok || actual != value {
				t.Errorf("%s is %d in the programs (defined: %v), and %d in Go", name, actual, ok, value)
			}
		}
	}
}

func TestProgramsAndAPIAgreeOnNumbers(t *testing.T) {
	got := enums(t)
	for enum, numbers := range map[string]map[string]int32{
		"action": api.Action_value, "reason": api.Reason_value, "file_operation": api.FileOperation_value,
	} {
		if len(got[enum]) == 0 {
			t.Errorf("the programs have no enum %s", enum)
		}
		for name, value := range got[enum] {
			name = strings.NewReplacer("FILE_", "FILE_OPERATION_", "ACTION_NONE", "ACTION_UNSPECIFIED").Replace(name)
			if number, ok := numbers[name]; !ok || uint64(number) != value {
				t.Errorf("%s is %d in the programs, and %d in the API (defined: %v)", name, value, number, ok)
			}
		}
	}
}

package doctor

import (
	"fmt"
	"strconv"
	"strings"
)

// Text returns the report as a person would read it.
func (r Report) Text() string {
	var out strings.Builder
	row := func(state, name, text string) {
		// Details cite files and other programs' output, which may hold anything.
		quoted := strconv.Quote(text)
		fmt.Fprintf(&out, "%-8s %-15s %s\n", state, name, strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`))
	}
	for _, check := range r.Checks {
		row(string(check.State), check.Name, check.Detail)
		if check.Remedy != "" {
			row("", "", "remedy: "+check.Remedy)
		}
	}
	if len(r.Devices) > 0 {
		out.WriteString("\nDevices, and whether each is safe to pass through:\n")
	}
	for _, d := range r.Devices {
		state := "unsafe"
		if d.Safe {
			state = "safe"
		}
		row(state, d.Address, d.describe())
		for _, problem := range d.Problems {
			cause, remedy, _ := strings.Cut(problem, "; ")
			row("", "", cause)
			row("", "", "remedy: "+remedy)
		}
	}
	if len(r.Boundaries) > 0 {
		out.WriteString("\n")
	}
	for _, b := range r.Boundaries {
		if !b.Runs {
			fmt.Fprintf(&out, "--boundary %s can't run; it needs: %s\n", b.Name, strings.Join(b.Needs, ", "))
			continue
		}
		fmt.Fprintf(&out, "--boundary %s runs (class %s) and enforces: %s\n", b.Name, b.Class, strings.Join(b.Sections, ", "))
		for _, limit := range b.Limits {
			fmt.Fprintf(&out, "    %s\n", limit)
		}
	}
	return out.String()
}

func (d Device) describe() string {
	kind, group, driver := "device", "no IOMMU group", "no driver"
	if d.GPU {
		kind = "GPU"
	}
	if d.Group != nil {
		group = fmt.Sprint("IOMMU group ", *d.Group)
	}
	if d.Driver != "" {
		driver = "driver " + d.Driver
	}
	return fmt.Sprintf("%s %s, %s, %s", kind, d.ID, group, driver)
}

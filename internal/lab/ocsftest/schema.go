package ocsftest

import (
	"fmt"
	"go/build"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"sync"

	"github.com/ocsf/ocsf-toolkit/eventschema"
)

// validator loads the schema, once.
var validator = sync.OnceValues(func() (eventschema.EventProcessorPipeline, error) {
	schema, err := eventschema.New(schemaPath())
	if err != nil {
		return nil, fmt.Errorf("load the OCSF schema (it is in the Go module cache, which tests must be able to read): %w", err)
	}
	return schema.NewEventProcessorPipeline(eventschema.NewValidation())
})

// schemaPath finds the compiled schema in ocsf-toolkit's module. The binary
// records where that module's source was, which saves running the go command
// in an emulated machine.
func schemaPath() string {
	pc := reflect.ValueOf(eventschema.New).Pointer()
	source, _ := runtime.FuncForPC(pc).FileLine(pc)
	module := filepath.Dir(filepath.Dir(source))
	if !filepath.IsAbs(module) { // built with -trimpath
		cache := os.Getenv("GOMODCACHE")
		if cache == "" {
			cache = filepath.Join(build.Default.GOPATH, "pkg", "mod")
		}
		module = filepath.Join(cache, module)
	}
	return filepath.Join(module, "test", "schema_v1.8.0.json")
}

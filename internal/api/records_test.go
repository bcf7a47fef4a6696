package api

import (
	"maps"
	"path"
	"reflect"
	"slices"
	"testing"
)

// A stored record in a request or response would change the API whenever the record changed.
func TestNoRecordIsInTheAPI(t *testing.T) {
	values := []string{ownPath, "time", path.Join(ownPath, "../plan"), path.Join(ownPath, "../policy")}
	seen := map[reflect.Type]bool{}
	var walk func(where string, of reflect.Type)
	walk = func(where string, of reflect.Type) {
		if seen[of] {
			return
		}
		seen[of] = true
		switch of.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			walk(where, of.Elem())
		case reflect.Interface:
			t.Errorf("%s could hold anything", where)
		case reflect.Struct:
			if !slices.Contains(values, of.PkgPath()) {
				t.Errorf("%s is a %v: give the API a type of its own", where, of)
			}
			for field := range of.Fields() {
				walk(of.Name()+"."+field.Name, field.Type)
			}
		}
	}
	bodies := slices.Collect(maps.Values(objectBodies))
	for _, r := range routes() {
		bodies = append(bodies, r.in, r.out)
	}
	for _, body := range bodies {
		walk("a body", body)
	}
}

package tfconfig

import (
	"reflect"
	"strings"
	"testing"
)

// trace evaluates all that discovery would, in a module that calls itself.
func trace(f *File) (found [][]string) {
	module := NewModule("a", []Source{{Path: "a/main.tf", File: f}})
	scope := (&Root{Module: module, Workspace: "default", Open: true, Load: func(*Module, string) *Module { return module }}).Scope()
	for _, use := range f.Uses {
		paths, _ := scope.Use(use)
		found = append(found, paths.Texts())
	}
	for _, remote := range f.Remotes {
		found = append(found, scope.Remote(remote).Field("config").Field("path").Texts())
	}
	for _, call := range module.Calls {
		found = append(found, []string{scope.Source(call)})
	}
	for _, d := range f.named {
		found = append(found, scope.Eval(d.expr).Texts())
	}
	return found
}

func FuzzTracingEndsAndAgreesWithItself(f *testing.F) {
	f.Add(`variable "v" { default = ["a", "b"] }
locals {
  loop = local.loop
  m    = { for k, v in var.v : k => format("%s/%d", lower(v), 1) if v != "" }
  p    = true ? join("/", concat(split(",", "x,y"), var.v)) : replace(trimsuffix(path.module, "a"), "a", "b")
}
module "m" {
  source   = "./m"
  for_each = toset(var.v)
  v        = templatefile("${path.root}/${each.key}.tpl", merge(local.m, { a = 1 }))
}
data "terraform_remote_state" "r" { config = { path = "../${terraform.workspace}/${element(var.v, 3)}" } }
output "o" { value = file(lookup(local.m, "0", dirname(module.m["a"].o))) }
terraform {
  backend "s3" {}
}`, uint8(Config))
	f.Add(`{"locals": {"a": "${file(\"x\")}"}, "module": [{"m": {"source": "../m"}}]}`, uint8(ConfigJSON))
	f.Add(`%{ for a in b }${file("${a}.txt")}%{ endfor }`, uint8(Template))
	f.Add("module \"m\" {\n source = \"./m\"\n broken = (\n", uint8(Config))
	f.Fuzz(func(t *testing.T, text string, format uint8) {
		file := Parse([]byte(text), Format(format)%(DataTemplate+1))
		if p := file.Problem; p != nil && p.Message == "" {
			t.Error("the problem has no message")
		}
		if first, second := trace(file), trace(file); !reflect.DeepEqual(first, second) {
			t.Errorf("first %q, then %q", first, second)
		}
	})
}

func TestDepthIsRefusedHoweverItIsWritten(t *testing.T) {
	many := func(text string) string { return strings.Repeat(text, maxNesting+1) }
	for _, c := range []struct {
		text   string
		format Format
		deep   bool
	}{
		{"a = " + many("("), Values, true},
		{"a = " + many(`[")",`), Values, true},
		{"a = " + many("!") + "b", Values, true},
		{"a = (" + many("1+\n") + "1)", Values, true},
		{"a = {for b in c : b => " + many("-\n") + "1}", Values, true},
		{"a = " + many("b ? 1 : ") + "1", Values, true},
		{"a = b" + many("[c]"), Values, true},
		{"file" + many("%{if a}"), Template, true},
		{many(`["]",`), ValuesJSON, true},
		{"a = [" + many(`-1, "(", `) + "]", Values, false},
		{"a = {\n" + many("b = !c.d[0] # (\n") + "}", Values, false},
		{"file" + many("${a.b}%{if a}x%{else}y%{endif}"), Template, false},
		{`{"a": [` + many(`"[", `) + "1]}", ValuesJSON, false},
	} {
		problem := Parse([]byte(c.text), c.format).Problem
		if (problem != nil) != c.deep || c.deep && !strings.Contains(problem.Message, "5000 deep") {
			t.Errorf("%.40q: %+v", c.text, problem)
		}
	}
}

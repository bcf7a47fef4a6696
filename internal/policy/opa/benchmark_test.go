package opa

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"

	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/policy"
)

// largePlan updates n resources of 40 attributes, 14 of them their own, and has
// each in all four places where an engine puts it.
func largePlan(n int) []byte {
	const marks = `{"password":true,"tags":{},"tags_all":{},"ingress":[{"cidrs":[false]}]}`
	values := func(i, size int) []byte {
		tags := fmt.Sprintf(`{"Author":"ann","Service":"service-%d","Environment":"prod"}`, i)
		text := fmt.Appendf(nil, `{"size":%d,"tags":%s,"tags_all":%[2]s,"password":"secret-%08d","ingress":[{"port":%d,"cidrs":["10.%d.%d.0/24"]}]`, size, tags, i, 22+i%500, i/250, i%250)
		for a := range 35 {
			text = fmt.Appendf(text, `,"attribute_%d":%s`, a, []string{fmt.Sprintf(`"arn:aws:service:us-east-1:111111111111:thing/%d/%d"`, i, a), "null", "false", `"standard"`}[a%4])
		}
		return append(text, '}')
	}
	// One buffer keeps the making of the plan out of the peak.
	plan := make([]byte, 0, n*7000)
	list := func(before string, rest func(i int) string) {
		plan = append(plan, before...)
		for i := range n {
			plan = fmt.Appendf(plan, `{"address":"aws_type_%d.r%d","mode":"managed","type":"aws_type_%[1]d","name":"r%[2]d","provider_name":"registry.terraform.io/hashicorp/aws",%s},`, i%20, i, rest(i))
		}
		plan[len(plan)-1] = ']'
	}
	list(`{"format_version":"1.2","resource_changes":[`, func(i int) string {
		return fmt.Sprintf(`"change":{"actions":["update"],"before":%s,"after":%s,"after_unknown":{},"before_sensitive":%s,"after_sensitive":%[3]s}`, values(i, 1), values(i, 2), marks)
	})
	list(`,"planned_values":{"root_module":{"resources":[`, func(i int) string { return fmt.Sprintf(`"values":%s,"sensitive_values":%s`, values(i, 2), marks) })
	list(`}},"prior_state":{"values":{"root_module":{"resources":[`, func(i int) string { return fmt.Sprintf(`"values":%s,"sensitive_values":%s`, values(i, 1), marks) })
	list(`}}},"configuration":{"root_module":{"resources":[`, func(int) string {
		return `"provider_config_key":"aws","expressions":{"size":{"constant_value":2},"tags":{"references":["local.tags"]}}`
	})
	return append(plan, "}}}"...)
}

// twenty is the three example policies and seventeen more, each of which goes through every resource.
func twenty() policy.Set {
	set := discover.PoliciesIn("", []string{examples})
	conditions := []string{
		`r.type == "aws_type_%d"; r.change.after.size > r.change.before.size`,
		`some rule in r.change.after.ingress; rule.port == 2%d; net.cidr_contains("10.0.0.0/8", rule.cidrs[_])`,
		`not regex.match("^service-[0-9]{1,%d}$", r.change.after.tags.Service)`,
		`"update" in r.change.actions; not startswith(r.change.after.attribute_0, "arn:aws:"); r.name != "r%d"`,
	}
	for i := range 17 {
		set.Files = append(set.Files, policy.File{Name: fmt.Sprintf("p%d.rego", i), Text: fmt.Sprintf(`package main
deny_p%d contains sprintf("%%s has %%v", [r.address, r.change.after.size]) if { some r in input.resource_changes; %s }`, i, fmt.Sprintf(conditions[i%4], i))})
	}
	return set
}

// BenchmarkTwentyPoliciesOn5000Resources covers a whole check: reading the plan,
// compiling, evaluating and masking. peak-MB is the process's resident memory, so run it alone.
func BenchmarkTwentyPoliciesOn5000Resources(b *testing.B) {
	c := policy.Case{Plan: largePlan(5000), Sets: []policy.Set{twenty()}}
	var before, after syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &before)
	for b.Loop() {
		if v := policy.Judge(b.Context(), Evaluate, c, 25); v.Denials < 1000 || len(v.Findings) != 25 {
			b.Fatalf("got %+v", v)
		}
	}
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &after)
	peak := float64(after.Maxrss) / 1024
	if runtime.GOOS == "darwin" {
		peak /= 1024
	}
	b.ReportMetric(peak, "peak-MB")
	b.ReportMetric(float64(len(c.Plan))/(1<<20), "plan-MB")
	b.ReportMetric(float64(after.Utime.Nano()+after.Stime.Nano()-before.Utime.Nano()-before.Stime.Nano())/1e6/float64(b.N), "cpu-ms")
}

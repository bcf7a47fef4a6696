package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text/mask"
)

const (
	// inputsFile, in a bundle, has the inputs with which its plan was made.
	inputsFile = "inputs.json"
	// inputVarFile gives the engine those that it declares, from outside the tree. It
	// is JSON, because TF_VAR_ is read one way or another by a variable's type.
	inputVarFile = "inputs.tfvars.json"
	// longestInEnv is well within what the kernel allows one variable.
	longestInEnv = 32 << 10
)

// ruleSets reports whether an environment variable is the operator's to set.
func (j *claimedJob) ruleSets(name string) bool {
	_, inEnv := j.Work.Env[name]
	variable, isVariable := strings.CutPrefix(name, varPrefix)
	_, inVariables := j.Work.Variables[variable]
	return inEnv || isVariable && inVariables || slices.Contains(j.Work.Withheld, variable) ||
		j.Work.Region != "" && (name == "AWS_REGION" || name == "AWS_DEFAULT_REGION")
}

// operators reports whether an environment variable is the operator's or the runner's.
func (f *flowJob) operators(name string) bool { return f.runners[name] || f.ruleSets(name) }

// takeLiterals adds the variables and env of stepform.yaml, where the rule has none.
func (s *session) takeLiterals() {
	given := map[string]string{}
	maps.Copy(given, s.Work.Stack.Env)
	for name, value := range s.Work.Stack.Variables {
		given[varPrefix+name] = value
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if s.ruleSets(name) || flow.Reserved(name) != "" {
			s.log.Say("%s is the operator's to set, so the value in stepform.yaml is not used", strings.TrimPrefix(name, varPrefix))
		} else {
			s.env[name] = given[name]
		}
	}
}

// takeInputs prefers a bundle's inputs to the broker's, which may have moved since the plan.
func (f *flowJob) takeInputs() error {
	if f.inputs = f.Work.Inputs; len(f.inputs) == 0 {
		return nil
	}
	if planned, err := os.ReadFile(f.session.inBundle(inputsFile)); err == nil {
		f.inputs = nil
		if err := json.Unmarshal(planned, &f.inputs); err != nil {
			return fmt.Errorf("reading the plan's inputs: %w", err)
		}
	}
	return f.offerValues("INPUT", f.inputs)
}

// offerValues masks the sensitive values, and gives scripts all of them: as
// STEPFORM_INPUT_name, say, and together in the file STEPFORM_INPUTS.
func (f *flowJob) offerValues(kind string, exports job.Exports) error {
	values := map[string]json.RawMessage{}
	for name, export := range exports {
		text := asText(export.Value)
		if values[name] = export.Value; export.Sensitive {
			hideValues(f.secrets, plan.Scalars(export.Value))
			if len(text) >= mask.Shortest && bytes.HasPrefix(export.Value, []byte(`"`)) {
				// A script may pass it on where no reference shows.
				f.secrets.Add(text)
			}
		}
		if len(text) <= longestInEnv && !strings.Contains(text, "\x00") {
			f.facts["STEPFORM_"+kind+"_"+strings.ReplaceAll(name, "-", "_")] = text
		}
	}
	file := strings.ToLower(kind) + "s.json"
	f.facts["STEPFORM_"+kind+"S"] = f.file(file)
	content, err := json.Marshal(values)
	return errors.Join(err, f.give(file, content))
}

// asText is a string's own text, and anything else as JSON.
func asText(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) == nil {
		return text
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, value)
	return compact.String()
}

// placeInputs gives the engine the inputs that the module declares. The others are for scripts and conditions.
func (f *flowJob) placeInputs() error {
	if len(f.inputs) == 0 {
		return nil
	}
	values := map[string]json.RawMessage{}
	for _, block := range variableBlocks(f.session.stackDir) {
		name := block.Labels[0]
		if input, ok := f.inputs[name]; ok && f.ruleSets(varPrefix+name) {
			f.log.Say("%s is the operator's to set, so the input is not used", name)
		} else if ok {
			values[name] = input.Value
		}
	}
	variables, err := json.Marshal(values)
	if err != nil {
		return err
	}
	all, err := json.Marshal(f.inputs)
	if err = errors.Join(err, os.WriteFile(f.session.inBundle(inputVarFile), variables, 0o600), os.WriteFile(f.session.inBundle(inputsFile), all, 0o600)); err != nil {
		return fmt.Errorf("writing the stack's inputs: %w", err)
	}
	f.session.cli.VarFiles = f.session.varFiles()
	return nil
}

// varFiles has any inputs first, so that the stack's own var files win over them.
func (s *session) varFiles() []string {
	files := s.fromStack(s.Work.Stack.VarFiles)
	if _, err := os.Stat(s.inBundle(inputVarFile)); err == nil {
		return slices.Insert(files, 0, s.inBundle(inputVarFile))
	}
	return files
}

// exportPlanned exports the outputs of a plan without changes.
func (f *flowJob) exportPlanned(ctx context.Context, document []byte) error {
	if len(f.Work.Stack.Exports) == 0 {
		return nil
	}
	var planned struct {
		Values struct {
			Outputs job.Exports `json:"outputs"`
		} `json:"planned_values"`
	}
	if err := json.Unmarshal(document, &planned); err != nil {
		return fmt.Errorf("reading the plan's outputs: %w", err)
	}
	return f.export(ctx, planned.Values.Outputs)
}

// export uploads the outputs that other stacks take.
func (f *flowJob) export(ctx context.Context, outputs job.Exports) error {
	if len(f.Work.Stack.Exports) == 0 {
		return nil
	}
	exports, size, from := map[string]job.Export{}, 0, ""
	if kept := f.session.kept; kept != nil {
		from = plan.StateVersion(kept.stored)
	}
	for _, name := range f.Work.Stack.Exports {
		// A plan lists a null output, and a state does not.
		if output := outputs[name]; len(output.Value) > 0 && string(output.Value) != "null" {
			exports[name], size = job.Export{Output: output, From: from}, size+len(asText(output.Value))
		}
	}
	if size > job.MaxExports {
		return fmt.Errorf("the outputs that other stacks take as inputs are larger than the limit of %d KiB", job.MaxExports>>10)
	}
	if err := f.broker.UploadJSON(ctx, job.ObjectExports, exports); err != nil {
		return fmt.Errorf("exporting outputs: %w", err)
	}
	f.session.result.Exported = true
	return nil
}

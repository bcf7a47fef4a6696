// Reads a list of simulations on stdin, and prints the list of their results.
const { runSimulation } = require("@cloud-copilot/iam-simulate");

(async () => {
  const answers = [];
  for (const simulation of JSON.parse(require("fs").readFileSync(0, "utf8"))) {
    const answer = await runSimulation(simulation, { simulationMode: "Strict" });
    answers.push({
      decision: answer.overallResult,
      error: answer.errors && JSON.stringify(answer.errors),
    });
  }
  console.log(JSON.stringify(answers));
})();

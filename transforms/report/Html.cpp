// A report as one page that needs nothing else.

#include "layout/Ownership.h"
#include "transforms/plan/CostModel.h"
#include "transforms/report/Folding.h"
#include "transforms/report/Report.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace mlir::strew {

using llvm::formatv;
using llvm::raw_ostream;

constexpr StringLiteral kStyle = R"(
:root { color-scheme: light dark; --line: #8884; --soft: #8881; --dim: #777; --a: #2f6fde; --b: #e0791a }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1150px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; margin: 0 } h2 { font-size: 1.1em; margin: 1.8em 0 .5em }
code, .code { font: 13px ui-monospace, monospace } .dim { color: var(--dim) }
.glance { display: grid; grid-template-columns: repeat(auto-fit, minmax(320px, 1fr)); gap: 1em; margin-top: 1em }
.glance > div { background: var(--soft); border-radius: 8px; padding: .8em 1em }
.figure { font-size: 1.7em; font-weight: 600 }
.share { display: grid; grid-template-columns: 6.5em 7em 1fr; gap: .6em; align-items: center; overflow-wrap: anywhere }
.bar { height: .6em; border-radius: 3px; background: var(--a); min-width: 2px } .wire { background: var(--b) }
table { border-collapse: collapse; width: 100% } th { text-align: left; color: var(--dim); font-weight: 500 }
th, td { padding: .35em .6em; border-bottom: 1px solid var(--line); vertical-align: top }
.n { text-align: right; white-space: nowrap } td .dim { overflow-wrap: anywhere }
.mesh { display: grid; gap: .6em; margin-top: .8em; justify-content: start; overflow-x: auto }
.mesh svg { display: block; width: 96px; height: 72px; background: var(--soft); fill: var(--a) }
.mesh .partial { fill: var(--b); opacity: .55 } .mesh div { font-size: 12px; color: var(--dim) }
.lanes { display: grid; grid-template-columns: 8em 1fr; gap: .4em .6em; align-items: center }
.lanes svg { width: 100%; height: 1.8em; background: var(--soft) } .lanes .held { height: 5em; fill: var(--dim) }
.computed { fill: var(--a) } .sent { fill: var(--b) } .lanes rect:hover { fill: currentColor }
select { font: inherit; max-width: 100% }
)";

constexpr StringLiteral kScript = R"(
const choice = document.getElementById('tensor');
function show() {
  for (const picture of document.querySelectorAll('.picture'))
    picture.hidden = picture.dataset.layout !== choice.value;
}
choice.addEventListener('change', show);
show();
)";

static std::string escape(StringRef text) {
  std::string escaped;
  llvm::raw_string_ostream stream(escaped);
  llvm::printHTMLEscaped(llvm::json::fixUTF8(text), stream);
  return escaped;
}

static std::string bar(double part, double whole, StringRef kind = "") {
  return formatv(R"(<div class="bar {0}" style="width:{1:f1}%"></div>)", kind,
                 whole > 0 ? 100 * part / whole : 0);
}

static double totalSeconds(const Report::Collective &c) {
  return c.seconds * static_cast<double>(c.count.value_or(1));
}

static void writeGlance(raw_ostream &page, const Report &report) {
  auto share = [&](StringRef amount, StringRef picture, StringRef what) {
    page << formatv(R"(<div class="share"><span class="n">{0}</span>{1}<span>{2}</span></div>)",
                    amount, picture, escape(what));
  };
  double wire = report.timeline.exposedSeconds, total = report.timeline.seconds;
  page << R"(<div class="glance"><div><span class="dim">Modelled time of a step</span>)"
       << formatv(R"(<div class="figure">{0}</div>)", formatSeconds(total));
  share(formatSeconds(total - wire), bar(total - wire, total),
        formatv("compute, {0:E2} flops", static_cast<double>(report.matmulFlops)).str());
  share(formatSeconds(wire), bar(wire, total, "wire"),
        formatv("waiting for {0} collectives", report.collectives.size()).str());
  page << R"(</div><div><span class="dim">Peak memory of the busiest rank</span>)"
       << formatv(R"(<div class="figure">{0}</div>)", formatBytes(report.peakBytes));
  for (const Report::Share &part : report.peakShares)
    share(formatBytes(part.bytes),
          bar(static_cast<double>(part.bytes), static_cast<double>(report.peakBytes)), part.what);
  page << "</div></div>\n";
}

/// Time runs to the right, over a width of 1000.
static void writeTimeline(raw_ostream &page, const Report &report) {
  const Timeline &timeline = report.timeline;
  if (timeline.seconds == 0)
    return;
  auto x = [&](double seconds) { return 1000 * seconds / timeline.seconds; };
  auto open = [&](const Twine &label, StringRef kind) {
    page << R"(<span class="dim">)" << label << R"(</span><svg class=")" << kind
         << R"(" viewBox="0 0 1000 100" preserveAspectRatio="none">)";
  };
  page << R"(<h2>Timeline</h2><div class="lanes">)";
  if (const std::optional<Pipeline> &pipeline = report.pipeline) {
    for (int64_t rank : llvm::seq(pipeline->ranks)) {
      open(escape(pipeline->axis) + " = " + Twine(rank), "computed");
      for (const Pipeline::Pass &pass : pipeline->table)
        if (pass.stage % pipeline->ranks == rank)
          page << formatv(
              R"(<rect x="{0:f3}" width="{1:f3}" height="100" class="{2}" opacity="{3}"><title>{4}: {5}</title></rect>)",
              x(pass.start), x(pass.seconds), pass.kind == Pipeline::Forward ? "computed" : "sent",
              pass.microbatch % 2 ? ".6" : "1", describePass(pass), formatSeconds(pass.seconds));
      page << "</svg>\n";
    }
    page
        << R"(</div><p class="dim">Each bar is a pass of a stage over a microbatch. Point at it for which.</p>)"
        << "\n";
    return;
  }
  for (bool communicates : {false, true}) {
    open(communicates ? "communication" : "compute", communicates ? "sent" : "computed");
    for (const Timeline::Event &event : timeline.events)
      if (event.communicates == communicates)
        page << formatv(
            R"(<rect x="{0:f3}" width="{1:f3}" height="100"{2}><title>{3}: {4}</title></rect>)",
            x(event.start), x(event.seconds), event.isRecomputed ? R"( opacity=".5")" : "",
            escape(describeEvent(event)), formatSeconds(event.seconds));
    page << "</svg>\n";
  }
  open("memory, up to " + formatBytes(report.peakBytes), "held");
  page << R"(<path d="M0 100)";
  for (const Timeline::Event &event : timeline.events)
    if (!event.communicates)
      page << formatv("H{0:f2}V{1:f1}", x(event.start),
                      100 - 100 * static_cast<double>(event.heldBytes) /
                                static_cast<double>(std::max<int64_t>(report.peakBytes, 1)));
  page
      << R"(H1000V100z"/></svg></div>)"
      << R"(<p class="dim">Point at a bar for its op. A pale one is run a second time, to save memory.</p>)"
      << "\n";
}

static void writeCollectives(raw_ostream &page, const Report &report) {
  page << "<h2>Collectives, the costliest first</h2>\n";
  if (report.collectives.empty()) {
    page << "<p>There are none.</p>\n";
    return;
  }
  std::vector<Folded<Report::Collective>> groups = foldCollectives(report);
  auto seconds = [](const auto &group) {
    return totalSeconds(group.first) * static_cast<double>(group.count);
  };
  llvm::stable_sort(groups, [&](const auto &a, const auto &b) { return seconds(a) > seconds(b); });
  page
      << R"(<table><tr><th class="n">Time<th class="n">Runs<th>Collective<th class="n">Bytes<th>Shardings and cause</tr>)";
  for (const auto &group : groups) {
    const Report::Collective &c = group.first;
    page
        << formatv(
               R"(<tr><td class="n">{0}{1}<td class="n">{2}<td><code>{3}</code><br><span class="dim">over {4}</span><td class="n">{5})",
               formatSeconds(seconds(group)), bar(seconds(group), seconds(groups.front()), "wire"),
               c.count ? std::to_string(*c.count * static_cast<int64_t>(group.count))
                       : std::to_string(group.count) + " &times; ?",
               toString(c.kind), escape(llvm::join(c.axes, ", ")), formatBytes(c.bytes))
        << formatv(
               R"(<td><code>[{0}] &rarr; [{1}]</code><br>{2}<br><span class="dim code">{3}{4}</span></tr>)",
               escape(c.from), escape(c.to), escape(c.cause), escape(c.location),
               describeOthers(group.count))
        << "\n";
  }
  page << "</table>\n";
}

/// Two dimensions to draw, the divided ones if there are any; -1 where the tensor has too few.
static std::pair<int, int> pickDims(const Report::Tensor &tensor) {
  auto dims = llvm::to_vector(llvm::reverse(llvm::seq(static_cast<int>(tensor.shape.size()))));
  std::ranges::stable_partition(dims, [&](int dim) { return tensor.placements.cuts(dim); });
  dims.resize(2, -1);
  return std::minmax(dims[0], dims[1]);
}

static void writePiece(raw_ostream &page, const Report::Tensor &tensor, int64_t rank) {
  constexpr size_t kMostStripes = 48;
  auto [down, across] = pickDims(tensor);
  auto sizeOf = [&](int dim) {
    return dim < 0 ? 1
                   : (ShapedType::isDynamic(tensor.shape[dim]) ? kAssumedSize : tensor.shape[dim]);
  };
  auto rangesOf = [&](int dim) {
    return ownedRanges(tensor.placements, dim, sizeOf(dim), rank, kMostStripes);
  };
  page << formatv(R"(<svg viewBox="0 0 {0} {1}" preserveAspectRatio="none"><path class="{2}" d=")",
                  sizeOf(across), sizeOf(down), tensor.placements.combiner() ? "partial" : "");
  for (::strew::Range rows : rangesOf(down))
    for (::strew::Range columns : rangesOf(across))
      page << formatv("M{0} {1}h{2}v{3}h-{2}z", columns.start, rows.start, columns.size, rows.size);
  page << R"("/></svg>)";
}

static void writePicture(raw_ostream &page, const Mesh &mesh, const Report::Tensor &tensor,
                         size_t layout) {
  constexpr int64_t kMostRanks = 64;
  auto [down, across] = pickDims(tensor);
  page << formatv(
      R"(<div class="picture" data-layout="{0}"><p class="dim">Each box is the whole tensor, and the colour is what that rank holds.)",
      layout);
  if (across >= 0)
    page << " Dimension " << across << " runs across"
         << (down >= 0 ? " and dimension " + std::to_string(down) + " down." : ".");
  if (tensor.placements.combiner())
    page << " Ranks hold partial values.";
  if (mesh.rankCount() > kMostRanks)
    page << " Only the first " << kMostRanks << " ranks are shown.";
  page << formatv(R"(</p><div class="mesh" style="grid-template-columns:repeat({0},auto);">)",
                  mesh.sizes.empty() ? 1 : std::min<int64_t>(mesh.sizes.back(), 8));
  for (int64_t rank : llvm::seq(std::min(mesh.rankCount(), kMostRanks))) {
    page << "<div>";
    writePiece(page, tensor, rank);
    for (int axis : llvm::seq(mesh.axisCount()))
      page << escape(mesh.names[axis]) << "=" << mesh.axis(axis).coordinate(rank) << " ";
    page << "</div>";
  }
  page << "</div></div>\n";
}

static void writeTensors(raw_ostream &page, const Report &report) {
  std::vector<Report::Tensor> tensors = report.arguments;
  llvm::append_range(tensors, report.results);
  if (tensors.empty())
    return;
  std::map<std::string, size_t> layouts;
  std::string pictures;
  llvm::raw_string_ostream drawn(pictures);
  const Report::Tensor *shown = &*llvm::max_element(tensors, [](const auto &a, const auto &b) {
    return a.placements.placements.size() < b.placements.placements.size();
  });
  page << R"(<h2>How a tensor lies on the mesh</h2><select id="tensor" aria-label="Tensor">)";
  for (const Report::Tensor &tensor : tensors) {
    auto [entry, isNew] = layouts.try_emplace(tensor.type + tensor.sharding, layouts.size());
    if (isNew)
      writePicture(drawn, report.mesh, tensor, entry->second);
    page << formatv(R"(<option value="{0}"{1}>{2}: {3} [{4}]</option>)", entry->second,
                    &tensor == shown ? " selected" : "", escape(tensor.name), escape(tensor.type),
                    escape(tensor.sharding));
  }
  page
      << "</select>\n"
      << pictures << "<script>" << kScript << "</script>\n"
      << R"(<h2>Arguments and results</h2><table><tr><th>Name<th>Type<th>Sharding<th class="n">On a rank</tr>)";
  for (const auto &[tensor, count] : foldTensors(report)) {
    page
        << formatv(
               R"(<tr><td>{0}<span class="dim">{1}</span><td><code>{2}</code><td><code>[{3}]</code><td class="n">{4}</tr>)",
               escape(tensor.name), describeOthers(count), escape(tensor.type),
               escape(tensor.sharding), formatBytes(tensor.bytes))
        << "\n";
  }
  page << "</table>\n";
}

static void writeOpList(raw_ostream &page, StringRef title, const std::vector<Report::Op> &ops) {
  if (ops.empty())
    return;
  page << "<h2>" << title << "</h2><ul>\n";
  for (const auto &[op, count] : foldOps(ops))
    page << formatv(R"(<li><code>{0}</code>{1} <span class="dim code">{2}{3}</span>)",
                    escape(op.name), op.module.empty() ? "" : " in " + escape(op.module),
                    escape(op.location), describeOthers(count))
         << "\n";
  page << "</ul>\n";
}

std::string toHtml(const Report &report) {
  std::string text;
  llvm::raw_string_ostream page(text);
  page
      << R"(<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">)"
      << "\n<title>The plan of " << escape(report.entry) << "</title><style>" << kStyle
      << "</style>\n<h1>" << escape(getTitle(report)) << "</h1>\n";
  for (const std::string &note : getNotes(report))
    page << R"(<div class="dim">)" << escape(note) << "</div>\n";
  writeGlance(page, report);
  writeTimeline(page, report);
  writeCollectives(page, report);
  writeOpList(page, "Ops that run replicated for lack of a rule", report.opsWithoutRule);
  writeOpList(page, "Ops that the framework runs", report.frameworkOps);
  writeTensors(page, report);
  return text + "</html>\n";
}

} // namespace mlir::strew

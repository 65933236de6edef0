#include <stdexcept>
#include <string>
#include <vector>
struct Singular {};
int main(int argc, char **argv) {
  std::string how = argv[1], n = argv[2];
  if (how == "throw") throw std::runtime_error("diverged at step " + n);
  if (how == "other-type") throw std::domain_error("diverged at step " + n);
  if (how == "lines") throw std::runtime_error("bad mesh\nSee the manual.");
  if (how == "at") return std::vector<int>(3).at(std::stoi(n) + 3);
  if (how == "struct") throw Singular();
}
